//! Tells other agents' connections from clients'.
//!
//! The broker shows a connection's own name only seconds late, but its port at once. So each agent leaves its ports in
//! a global parameter.

use futures::future::try_join_all;
use serde_json::json;

use super::entry::Connections;
use crate::management::{ApiError, Management};
use crate::state::parameters;

const PREFIX: &str = "quorate.agent.";

/// None where there are no agents. A node's name has no space.
fn own(management: &Management, vhost: &str) -> Option<String> {
    management.agent_of().map(|node| format!("{PREFIX}{node} {vhost}"))
}

pub async fn take(management: &Management, vhost: &str, connections: &Connections) -> Result<(), ApiError> {
    let Some(name) = own(management, vhost) else { return Ok(()) };
    parameters::set(management, &name, json!({"ports": connections.all().map(|connection| connection.port)})).await
}

/// In every virtual host, and also those from before a restart.
pub async fn clear(management: &Management) -> Result<(), ApiError> {
    let Some(start) = own(management, "") else { return Ok(()) };
    let names = parameters::names(management).await?;
    let own = names.iter().filter(|name| name.starts_with(&start));
    try_join_all(own.map(|name| parameters::clear(management, name))).await.map(drop)
}

/// The ports from which the other agents have connected. Two machines may have chosen the same one.
pub async fn of_others(management: &Management, vhost: &str) -> Result<Vec<u16>, ApiError> {
    let Some(own) = own(management, vhost) else { return Ok(Vec::new()) };
    let is_here = |name: &str| name.starts_with(PREFIX) && name.split_once(' ').is_some_and(|(_, of)| of == vhost);
    let names = parameters::names(management).await?;
    let others = names.iter().filter(|name| is_here(name) && **name != own);
    let values = try_join_all(others.map(|name| parameters::get(management, name))).await?;
    let ports = values.iter().flatten().filter_map(|value| value["ports"].as_array()).flatten();
    Ok(ports.filter_map(|port| port.as_u64()?.try_into().ok()).collect())
}
