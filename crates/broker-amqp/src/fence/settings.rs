//! A virtual host's limits and its default queue type.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;

use crate::management::{ApiError, Management};

pub const MAX_CONNECTIONS: &str = "max-connections";
pub const MAX_QUEUES: &str = "max-queues";

#[derive(Deserialize)]
struct Vhost {
    description: Option<String>,
    #[serde(default)]
    tags: Vec<String>,
    default_queue_type: Option<String>,
}

/// Whether new connections are refused.
pub async fn is_up(management: &Management, vhost: &str) -> Result<bool, ApiError> {
    #[derive(Deserialize)]
    struct Limits {
        value: HashMap<String, i64>,
    }
    let limits: Vec<Limits> = management.get(&["vhost-limits", vhost]).await?;
    Ok(limits.iter().any(|limits| limits.value.get(MAX_CONNECTIONS) == Some(&0)))
}

pub async fn set_limit(management: &Management, vhost: &str, name: &str, value: Option<i64>) -> Result<(), ApiError> {
    let path = ["vhost-limits", vhost, name];
    match value {
        Some(value) => management.put(&path, &json!({"value": value})).await,
        None => management.delete(&path).await,
    }
}

/// Empty when none is set.
pub async fn default_queue_type(management: &Management, vhost: &str) -> Result<String, ApiError> {
    let Vhost { default_queue_type, .. } = management.get(&["vhosts", vhost]).await?;
    Ok(default_queue_type.filter(|name| name != "undefined").unwrap_or_default())
}

/// The broker wipes whatever the request leaves out.
pub async fn set_default_queue_type(management: &Management, vhost: &str, name: &str) -> Result<(), ApiError> {
    let Vhost { description, tags, .. } = management.get(&["vhosts", vhost]).await?;
    let mut body = json!({"description": description.unwrap_or_default(), "tags": tags});
    if !name.is_empty() {
        body["default_queue_type"] = name.into();
    }
    management.put(&["vhosts", vhost], &body).await
}
