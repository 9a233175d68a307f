//! Global parameters: they belong to no virtual host, so no fence hides them.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::management::{ApiError, Management, found};

const RESOURCE: &str = "global-parameters";

pub async fn names(management: &Management) -> Result<BTreeSet<String>, ApiError> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let all: Vec<Named> = management.query(&[RESOURCE], "columns=name").await?;
    Ok(all.into_iter().map(|parameter| parameter.name).collect())
}

pub async fn get(management: &Management, name: &str) -> Result<Option<Value>, ApiError> {
    Ok(found(management.get::<Value>(&[RESOURCE, name]).await)?.and_then(|all| all.get("value").cloned()))
}

pub async fn set(management: &Management, name: &str, value: Value) -> Result<(), ApiError> {
    management.put(&[RESOURCE, name], &json!({ "name": name, "value": value })).await
}

pub async fn clear(management: &Management, name: &str) -> Result<(), ApiError> {
    management.delete(&[RESOURCE, name]).await
}
