//! How one command asks another, which holds the lock, to interrupt a run.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::parameters;
use crate::management::{ApiError, Management};

const NAME: &str = "quorate.interrupt";

#[derive(Deserialize, Serialize)]
pub struct InterruptRequest {
    pub run: String,
    pub actor: String,
}

impl InterruptRequest {
    pub async fn post(&self, management: &Management) -> Result<(), ApiError> {
        parameters::set(management, NAME, json!(self)).await
    }

    pub async fn posted(management: &Management) -> Result<Option<Self>, ApiError> {
        Ok(parameters::get(management, NAME).await?.and_then(|value| serde_json::from_value(value).ok()))
    }

    pub async fn withdraw(management: &Management) -> Result<(), ApiError> {
        parameters::clear(management, NAME).await
    }
}
