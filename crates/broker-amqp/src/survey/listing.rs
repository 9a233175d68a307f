//! All the queues of a virtual host.

use std::collections::BTreeMap;
use std::time::Instant;

use tokio::sync::Mutex;

use super::row::Row;
use crate::management::{ApiError, Management};

/// Makes the broker answer from its database.
pub const STORED: &str = "disable_stats=true";
/// Makes the broker ask each queue's process.
pub const LIVE: &str = "disable_stats=true&enable_queue_totals=true";

pub type Rows = BTreeMap<String, Row>;

/// What the broker's database holds, with the queues whose node is down.
pub async fn defined(api: &Management, vhost: &str) -> Result<Rows, ApiError> {
    list(api, vhost, STORED).await
}

/// Leaves out a queue that is slow to answer, and perhaps others of its node.
pub async fn live(api: &Management, vhost: &str) -> Result<Rows, ApiError> {
    let mut rows = list(api, vhost, LIVE).await?;
    rows.retain(|_, row| row.is_whole() && row.counts.depth().is_some());
    Ok(rows)
}

async fn list(api: &Management, vhost: &str, query: &str) -> Result<Rows, ApiError> {
    let rows: Vec<Row> = api.verbatim(&["queues", vhost], query).await?;
    Ok(rows.into_iter().map(|row| (row.name.clone(), row.naming_policy())).collect())
}

/// The live listing, shared by those who wait for it at the same time.
#[derive(Default)]
pub struct Listing(Mutex<Option<(Instant, Rows)>>);

impl Listing {
    /// From a request that was sent after this call.
    pub async fn row(&self, api: &Management, vhost: &str, name: &str) -> Result<Option<Row>, ApiError> {
        let asked = Instant::now();
        let mut latest = self.0.lock().await;
        if latest.as_ref().is_none_or(|(sent, _)| *sent <= asked) {
            let sent = Instant::now();
            *latest = Some((sent, live(api, vhost).await?));
        }
        Ok(latest.as_ref().and_then(|(_, rows)| rows.get(name).cloned()))
    }
}
