//! What an observation says of the cluster and the virtual host. The queues under way share one reading of it.

use std::sync::Arc;
use std::time::Duration;

use quorate_core::Result;
use serde::Deserialize;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::fence::clients::Clients;
use crate::fence::entry::Connections;
use crate::fence::notes::Note;
use crate::fence::settings;
use crate::management::{ApiError, Management};
use crate::survey::Policies;

pub const FRESH_FOR: Duration = Duration::from_millis(500);

pub struct View {
    pub nodes: Vec<Node>,
    pub default_queue_type: String,
    pub policies: Policies,
    pub fenced: bool,
    /// Whether a quorum queue has a delivery limit unless it is told otherwise.
    pub limits_deliveries: bool,
    read_at: Instant,
}

#[derive(Deserialize)]
pub struct Node {
    pub name: String,
    pub running: bool,
    /// From the statistics, so a few seconds old, and absent for a node that is down.
    #[serde(default)]
    pub partitions: Vec<String>,
}

pub struct Views(Mutex<Latest>);

pub struct Latest {
    view: Option<Arc<View>>,
    clients: Clients,
    pub fence: FenceState,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FenceState {
    /// At some time since it was last raised.
    Lifted,
    /// The clients from before may still be connected.
    Raised,
    /// Any client has come through it.
    Cleared,
}

pub async fn nodes(management: &Management) -> std::result::Result<Vec<Node>, ApiError> {
    management.query(&["nodes"], "columns=name,running,partitions").await
}

impl Views {
    pub fn new(was_lifted: bool) -> Self {
        let fence = if was_lifted { FenceState::Lifted } else { FenceState::Cleared };
        Self(Mutex::new(Latest { view: None, clients: Clients::default(), fence }))
    }

    /// Forgets the latest view. No other is read while the guard is kept.
    pub async fn change(&self) -> MutexGuard<'_, Latest> {
        let mut latest = self.0.lock().await;
        latest.view = None;
        latest
    }

    pub async fn get(&self, management: &Management, vhost: &str, own: &Connections) -> Result<Arc<View>> {
        #[derive(Deserialize)]
        struct Overview {
            rabbitmq_version: String,
        }
        let mut latest = self.0.lock().await;
        if let Some(view) = latest.view.as_ref().filter(|view| view.read_at.elapsed() < FRESH_FOR) {
            return Ok(view.clone());
        }
        // First, since it is what says that the virtual host is gone.
        let default_queue_type = settings::default_queue_type(management, vhost).await?;
        let (nodes, policies, is_up, Overview { rabbitmq_version }) = tokio::try_join!(
            nodes(management),
            Policies::read(management, vhost),
            settings::is_up(management, vhost),
            management.get(&["overview"]),
        )?;
        let is_watched = is_up && latest.fence == FenceState::Cleared;
        let has_stranger = is_watched && latest.clients.has_stranger(management, vhost, &own.all()).await?;
        // Another agent's entry may have let a client in.
        let is_breached =
            is_watched && management.agent_of().is_some() && Note::Breach.exists(management, vhost).await?;
        // Once they are lost, the next session may have raised the limit to get in.
        own.require_open()?;
        if !is_up || has_stranger || is_breached {
            latest.fence = FenceState::Lifted;
        }
        let fenced = latest.fence != FenceState::Lifted;
        let limits_deliveries = !rabbitmq_version.starts_with("3.");
        let view = View { nodes, default_queue_type, policies, fenced, limits_deliveries, read_at: Instant::now() };
        Ok(latest.view.insert(Arc::new(view)).clone())
    }
}
