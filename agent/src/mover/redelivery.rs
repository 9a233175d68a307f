//! Marks messages as redelivered again, for consumers that look at the flag to avoid doing their work twice.
//!
//! Nothing can be published as redelivered. So one consumer takes those messages and ends, which returns them in order.

use std::time::{Duration, Instant};

use quorate_core::model::{Backlog, memory_cost};

use super::{Attempt, verify};
use crate::fault::Result;
use crate::node::Observation;

const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

impl Attempt<'_> {
    /// After a failover the broker marks a whole backlog. Those that consumers held are at its head, and fitted in memory.
    pub(super) fn redelivered(&self) -> u16 {
        let messages = self.manifest.messages();
        let affordable = self.task.memory_budget / memory_cost(1, self.manifest.bytes / messages.max(1));
        self.plan.redelivered.min(messages).min(affordable.max(1)).try_into().unwrap_or(u16::MAX)
    }

    pub(super) async fn mark_redelivered(&self) -> Result<()> {
        if self.redelivered() == 0 || self.is_in_place() || self.task.breached {
            return Ok(());
        }
        let Some(seen) = self.await_returns().await? else { return Ok(()) };
        // Each marking counts as a delivery, so under a limit it is done at most once.
        let limit = seen.queue.as_ref().and_then(|queue| verify::setting(queue, "delivery-limit"));
        if limit.is_some_and(|limit| limit == 0 || self.task.resumed) {
            return Ok(());
        }
        let mut channel = self.channel().await?;
        channel.take(&self.plan.queue, seen.is_classic(), self.redelivered(), PATIENCE).await?;
        channel.close().await?;
        self.await_returns().await.map(drop)
    }

    /// None if messages stay unacknowledged, as dead letters that wait for their target do.
    async fn await_returns(&self) -> Result<Option<Observation>> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let seen = self.observe(self.request(self.task.resumed)).await?;
            if self.filled_depth(&seen)?.unacknowledged == 0 {
                return Ok(Some(seen));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }
}
