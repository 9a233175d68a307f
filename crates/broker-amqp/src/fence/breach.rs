//! Getting back in wipes out the signs that clients had got in too. This note in the broker stands for them, in case the
//! process dies before the run's journal has it.

use crate::management::{ApiError, Management};
use crate::state::parameters;

fn name(vhost: &str) -> String {
    format!("quorate.breach.{vhost}")
}

pub async fn note(management: &Management, vhost: &str) -> Result<(), ApiError> {
    parameters::set(management, &name(vhost), "clients may have passed the fence".into()).await
}

pub async fn is_noted(management: &Management, vhost: &str) -> Result<bool, ApiError> {
    Ok(parameters::get(management, &name(vhost)).await?.is_some())
}

pub async fn clear(management: &Management, vhost: &str) -> Result<(), ApiError> {
    parameters::clear(management, &name(vhost)).await
}
