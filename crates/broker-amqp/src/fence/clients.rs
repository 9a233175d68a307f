//! Finds and closes the connections of a virtual host.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::future::try_join_all;
use quorate_core::{Fault, Result};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::amqp::Connection;
use crate::management::{ApiError, Management, found};

/// A client that has passed the limit is listed a moment later.
const SECOND_LOOK: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub struct Listed {
    name: String,
    vhost: String,
    user: String,
}

#[derive(Deserialize)]
struct Details {
    #[serde(default)]
    client_properties: serde_json::Value,
}

/// This list does not lag, but it cannot tell Quorate's connections from others of its login.
pub async fn list(management: &Management, vhost: &str) -> std::result::Result<Vec<Listed>, ApiError> {
    let mut all: Vec<Listed> = management.get(&["connections"]).await?;
    all.retain(|connection| connection.vhost == vhost);
    Ok(all)
}

/// Returns once only `own` are left, with the users of those that were not Quorate's.
pub async fn close_all_but(management: &Management, vhost: &str, own: &[&Connection]) -> Result<BTreeSet<String>> {
    let (mut users, mut spared, mut was_quiet) = (BTreeSet::new(), HashSet::new(), false);
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let mut listed = list(management, vhost).await?;
        let is_quiet = listed.len() <= own.len();
        if is_quiet && was_quiet {
            // One of these that had died would have let a stranger pass for it.
            try_join_all(own.iter().map(|connection| connection.channel())).await?;
            return Ok(users);
        }
        was_quiet = is_quiet;
        listed.retain(|connection| !is_quiet && !spared.contains(&connection.name));
        let names = try_join_all(listed.iter().map(|connection| close_unless(management, connection, own))).await?;
        for (connection, name) in listed.into_iter().zip(names) {
            match name {
                Some(name) if own.iter().any(|own| own.name == name) => _ = spared.insert(connection.name),
                Some(name) if name.starts_with(Connection::NAME) => {}

                Some(_) => _ = users.insert(connection.user),
                None if connection.user != management.credentials.username => _ = users.insert(connection.user),
                None => {}
            }
        }
        sleep(if is_quiet { SECOND_LOOK } else { POLL }).await;
    }
    Err(Fault::unavailable("some connections stay open: the broker can close them only while it collects statistics"))
}

/// Returns the name that its client gave it. None until the statistics have it, before which it cannot be closed.
async fn close_unless(management: &Management, connection: &Listed, own: &[&Connection]) -> Result<Option<String>> {
    let path = ["connections", &connection.name];
    let Some(Details { client_properties }) = found(management.query(&path, "").await)? else { return Ok(None) };
    let name = client_properties["connection_name"].as_str().unwrap_or("");
    if own.iter().all(|own| own.name != name) {
        management.delete(&path).await?;
    }
    Ok(Some(name.into()))
}
