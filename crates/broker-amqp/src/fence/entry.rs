//! Opens Quorate's connections to a virtual host, through its fence if need be.
//!
//! The limit has to be raised for that. Meanwhile the other users have no permissions there, and Quorate's own login may
//! connect but touch nothing, so that an application that shares it can do no harm. The permissions are saved in the
//! broker first, where whoever comes next finds them if this process dies.

use std::time::Duration;

use futures::future::{try_join_all, try_join3};
use quorate_core::{Fault, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::clients::close_all_but;
use super::settings::{self, MAX_CONNECTIONS};
use crate::amqp::{AmqpError, Connection, Endpoint};
use crate::management::{Management, found};

/// Applications that share the login must not be able to use it up.
const RAISED_LIMIT: i64 = 10_000;
/// A node may hear of the raised limit a moment late.
const TRIES: u32 = 5;
const RETRY: Duration = Duration::from_millis(50);
const NOTHING: &str = "^$";

/// Deliveries that wait for a stage hold up their connection, and so does an alarm one that publishes.
pub struct Connections {
    pub control: Connection,
    pub reading: Connection,
    pub writing: Connection,
}

pub struct Entered {
    pub connections: Connections,
    /// Whether a client may have used the queues although the fence was meant to be up.
    pub is_breached: bool,
    /// Whether the fence was up, and so an earlier session may have just declared queues.
    pub was_fenced: bool,
}

#[derive(Deserialize, Serialize)]
struct Permission {
    user: String,
    configure: String,
    write: String,
    read: String,
}

#[derive(Deserialize, Serialize)]
struct Saved {
    value: Permissions,
}

#[derive(Deserialize, Serialize)]
struct Permissions {
    /// The broker would show an empty list as an empty object, but Quorate's own are always there.
    permissions: Vec<Permission>,
}

impl Connections {
    async fn open(endpoint: &Endpoint, vhost: &str) -> std::result::Result<Self, AmqpError> {
        let open = || Connection::open(endpoint, vhost);
        let (control, reading, writing) = try_join3(open(), open(), open()).await?;
        Ok(Self { control, reading, writing })
    }

    pub fn all(&self) -> [&Connection; 3] {
        [&self.control, &self.reading, &self.writing]
    }
}

fn parameter(vhost: &str) -> String {
    format!("quorate.permissions.{vhost}")
}

async fn saved(management: &Management, vhost: &str) -> Result<Option<Saved>> {
    Ok(found(management.get(&["global-parameters", &parameter(vhost)]).await)?)
}

pub async fn enter(management: &Management, endpoint: &Endpoint, vhost: &str) -> Result<Entered> {
    settings::default_queue_type(management, vhost).await?;
    let (earlier, is_up) = (saved(management, vhost).await?, settings::is_up(management, vhost).await?);
    if earlier.is_none() && !is_up {
        let connections = Connections::open(endpoint, vhost).await.map_err(Fault::unavailable)?;
        return Ok(Entered { connections, is_breached: true, was_fenced: false });
    }
    let login = &management.credentials.username;
    // An earlier entry that died with the limit raised kept out only the users that the broker itself knows.
    let mut is_breached = !is_up;
    let was_narrowed = earlier.is_some();
    let saved = match earlier {
        Some(saved) => saved,
        None => save(management, vhost).await?,
    };
    withdraw(management, vhost, &saved).await?;
    // An earlier process's connections may linger, with publishes on their way.
    let set_limit = |limit| settings::set_limit(management, vhost, MAX_CONNECTIONS, Some(limit));
    set_limit(0).await?;
    is_breached |= close_all_but(management, vhost, &[]).await?.iter().any(|user| user != login || !was_narrowed);

    set_limit(RAISED_LIMIT).await?;
    let connections = connect(endpoint, vhost).await;
    set_limit(0).await?;
    let connections = connections?;
    is_breached |= close_all_but(management, vhost, &connections.all()).await?.iter().any(|user| user != login);
    give_back(management, vhost, &saved).await?;
    Ok(Entered { connections, is_breached, was_fenced: true })
}

async fn connect(endpoint: &Endpoint, vhost: &str) -> Result<Connections> {
    let mut tries = 1;
    loop {
        match Connections::open(endpoint, vhost).await {
            Err(AmqpError::Closed { code: AmqpError::NOT_ALLOWED, .. }) if tries < TRIES => sleep(RETRY * tries).await,
            outcome => return outcome.map_err(Fault::unavailable),
        }
        tries += 1;
    }
}

async fn save(management: &Management, vhost: &str) -> Result<Saved> {
    let saved = Saved { value: Permissions { permissions: management.get(&["vhosts", vhost, "permissions"]).await? } };
    if !saved.value.permissions.iter().any(|permission| permission.user == management.credentials.username) {
        let login = &management.credentials.username;
        return Err(Fault::Unavailable(format!("{login:?} has no permissions of its own on {vhost:?}: give it some")));
    }
    management.put(&["global-parameters", &parameter(vhost)], &json!(saved)).await?;
    Ok(saved)
}

async fn withdraw(management: &Management, vhost: &str, saved: &Saved) -> Result<()> {
    let nothing = &json!({"configure": NOTHING, "write": NOTHING, "read": NOTHING});
    let changes = saved.value.permissions.iter().map(async |Permission { user, .. }| {
        let path = ["permissions", vhost, user];
        match *user == management.credentials.username {
            true => management.put(&path, nothing).await,
            false => management.delete(&path).await,
        }
    });
    Ok(try_join_all(changes).await.map(drop)?)
}

async fn give_back(management: &Management, vhost: &str, saved: &Saved) -> Result<()> {
    let changes = saved.value.permissions.iter().map(async |permission| {
        // A user that has been deleted meanwhile needs none.
        match found(management.get::<serde::de::IgnoredAny>(&["users", &permission.user]).await)? {
            Some(_) => management.put(&["permissions", vhost, &permission.user], &json!(permission)).await,
            None => Ok(()),
        }
    });
    try_join_all(changes).await?;
    Ok(management.delete(&["global-parameters", &parameter(vhost)]).await?)
}

/// Ends an entry that was cut short, so that lifting the fence lets the clients back in.
pub async fn undo(management: &Management, vhost: &str, vhost_exists: bool) -> Result<()> {
    match saved(management, vhost).await? {
        Some(saved) if vhost_exists => give_back(management, vhost, &saved).await,
        Some(_) => Ok(management.delete(&["global-parameters", &parameter(vhost)]).await?),
        None => Ok(()),
    }
}
