//! The lock that lets one command at a time drive a cluster: an exclusive queue, which ends with its holder.

use std::sync::Arc;
use std::time::Duration;

use quorate_core::{Reason, Refusal};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::amqp::{AmqpError, Connection, Endpoint, method};
use crate::management::{ApiError, Management, found};

/// Holds nothing but the lock, which a fence on any other virtual host therefore cannot reach.
const WORKING_VHOST: &str = "quorate";
pub const WORKING_DESCRIPTION: &str = "Holds the lock of a running Quorate command, which deletes it when it ends";
const QUEUE: &str = "quorate.lock";
const RESOURCE_LOCKED: u16 = 405;
/// A holder that has just ended leaves its queue, or half of the virtual host, for a moment.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(200);

pub struct Lock {
    management: Arc<Management>,
    connection: Connection,
}

impl Lock {
    /// None if another connection has it.
    pub async fn take(management: &Arc<Management>, amqp_url: Option<&str>) -> Result<Option<Self>, Refusal> {
        let endpoint = Endpoint::find(management, amqp_url).await;
        let endpoint = endpoint.map_err(|error| Reason::BrokerUnreachable.because(format!("{error:#}")))?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            match Self::try_take(management, &endpoint).await {
                Ok(None) | Err(_) if Instant::now() < deadline => sleep(RETRY).await,
                Err(refusal) => {
                    return Err(refusal.reason.because(format!("cannot take the cluster's lock: {}", refusal.message)));
                }
                taken => return taken,
            }
        }
    }

    async fn try_take(management: &Arc<Management>, endpoint: &Endpoint) -> Result<Option<Self>, Refusal> {
        if description(management).await?.is_none() {
            management.put(&["vhosts", WORKING_VHOST], &json!({ "description": WORKING_DESCRIPTION })).await?;
        }
        if let Some(other) = queues(management).await?.iter().find(|&name| name != QUEUE) {
            let why = format!("it needs the virtual host {WORKING_VHOST:?} to itself: move the queue {other:?} out");
            return Err(Reason::WrongRunState.because(why));
        }
        let rights = json!({ "configure": ".*", "write": ".*", "read": ".*" });
        management.put(&["permissions", WORKING_VHOST, &management.credentials.username], &rights).await?;

        let unreachable = |error: AmqpError| Reason::BrokerUnreachable.because(error);
        let opened = Connection::open(endpoint, WORKING_VHOST).await;
        // The broker leaves it so if the command that was making it died.
        let is_down = matches!(&opened, Err(AmqpError::Closed { text, .. }) if text.ends_with("is down"));
        if is_down && !Self::is_held(management).await? {
            remove_vhost(management).await?;
        }
        let connection = opened.map_err(unreachable)?;
        let declared = async { connection.channel().await?.call(method::declare_exclusive(QUEUE)).await }.await;
        let Err(error) = declared else { return Ok(Some(Self { management: management.clone(), connection })) };
        connection.close().await;
        if matches!(error, AmqpError::Closed { code: RESOURCE_LOCKED, .. }) {
            Ok(None)
        } else {
            Err(unreachable(error))
        }
    }

    /// By any command. Asking changes nothing.
    pub async fn is_held(management: &Management) -> Result<bool, ApiError> {
        Ok(queues(management).await?.iter().any(|name| name == QUEUE))
    }

    /// Gives the cause.
    pub async fn lost(&self) -> String {
        self.connection.lost().await.to_string()
    }

    /// Lets go, and leaves the virtual host to whoever holds the lock next.
    pub async fn abandon(self) {
        self.connection.close().await;
    }

    /// Deletes the virtual host with the lock in it.
    pub async fn release(self) -> Result<(), ApiError> {
        if self.connection.is_open() {
            remove_vhost(&self.management).await?;
        }
        self.abandon().await;
        Ok(())
    }
}

/// Unless an operator made it.
async fn remove_vhost(management: &Management) -> Result<(), ApiError> {
    match description(management).await?.as_deref() {
        Some(WORKING_DESCRIPTION) => management.delete(&["vhosts", WORKING_VHOST]).await,
        _ => Ok(()),
    }
}

/// None if there is no such virtual host.
async fn description(management: &Management) -> Result<Option<String>, ApiError> {
    #[derive(Deserialize)]
    struct Vhost {
        description: Option<String>,
    }
    let vhost = found(management.get::<Vhost>(&["vhosts", WORKING_VHOST]).await)?;
    Ok(vhost.map(|vhost| vhost.description.unwrap_or_default()))
}

async fn queues(management: &Management) -> Result<Vec<String>, ApiError> {
    #[derive(Deserialize)]
    struct Queue {
        name: String,
    }
    let queues = found(management.get::<Vec<Queue>>(&["queues", WORKING_VHOST]).await)?;
    Ok(queues.into_iter().flatten().map(|queue| queue.name).collect())
}
