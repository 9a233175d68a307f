//! Removes what a run has made for itself, and what a dead command left half removed.

use quorate_core::Result;
use serde::Deserialize;

use crate::management::{Management, found};
use crate::names;

/// The broker sets such a parameter while it deletes an exchange, and meanwhile ignores declarations of that name.
const BEING_DELETED: &str = "exchange-delete-in-progress";

#[derive(Deserialize)]
struct Named {
    vhost: String,
    name: String,
}

pub async fn delete_exchanges(management: &Management, run: &str) -> Result<()> {
    let exchanges: Vec<Named> = management.query(&["exchanges"], "disable_stats=true&columns=vhost,name").await?;
    for Named { vhost, name } in exchanges.iter().filter(|exchange| names::run_of(&exchange.name) == Some(run)) {
        management.delete(&["exchanges", vhost, name]).await?;
    }
    end_deletions(management).await
}

/// The management API drops a deletion halfway if its client dies, and the parameter then stays for good.
pub async fn end_deletions(management: &Management) -> Result<()> {
    let marks: Option<Vec<Named>> = found(management.get(&["parameters", BEING_DELETED]).await)?;
    for Named { vhost, name } in marks.iter().flatten().filter(|mark| names::run_of(&mark.name).is_some()) {
        management.delete(&["parameters", BEING_DELETED, vhost, name]).await?;
    }
    Ok(())
}
