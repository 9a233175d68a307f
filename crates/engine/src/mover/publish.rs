//! Copies part of a stage into its queue.

use std::ops::Range;
use std::time::Duration;

use quorate_core::task::Room;
use quorate_core::{Fault, Result};

use super::attempt::Attempt;
use super::quota::Quota;
use crate::broker::Window;
use crate::failpoints;
use crate::stage::StageReader;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// Stops where the room ends, and returns the position that it has reached.
pub async fn publish(attempt: &Attempt<'_>, wanted: Range<u64>, room: Room) -> Result<u64> {
    let Attempt { task, broker, at, stage, progress, .. } = attempt;
    let positions = wanted.start..wanted.end.min(wanted.start.saturating_add(room.messages));
    if positions.is_empty() {
        return Ok(wanted.start);
    }
    let (start, window) = (positions.start, if task.is_live() { Window::NARROW } else { Window::WIDE });
    let mut publisher = broker.publish(*at, window, Some((&task.refill_ledger(), start))).await?;
    let mut stage = StageReader::new(stage, &task.manifest.segments, positions);
    let mut quota = room.bytes.map(Quota::new);
    let published = async {
        while let Some(batch) = stage.next().await? {
            let fitting = if let Some(quota) = &mut quota { quota.admit(&batch.0) } else { Some(batch) };
            let Some((pieces, messages)) = fitting else { break };
            publisher.publish(&pieces, messages).await?;
            progress.send_replace(start + publisher.confirmed());
            failpoints::crash_at("agent.refill.chunk");
        }
        publisher.settle().await
    };
    let outcome = tokio::select! {
        biased;
        outcome = published => outcome,
        fault = interference(attempt) => Err(fault),
    };
    let reached = start + publisher.confirmed();
    progress.send_replace(reached);
    outcome?;
    publisher.close().await.map(|()| reached)
}

/// Resolves once the queue or the fence has been changed from outside. A publisher whose queue was replaced can wait for
/// its confirms for ever.
async fn interference(attempt: &Attempt<'_>) -> Fault {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let seen = attempt.observe(attempt.look(false)).await;
        if let Err(fault @ (Fault::Lost(_) | Fault::NotFound(_) | Fault::Unfenced)) =
            seen.and_then(|seen| attempt.task.filled_depth(&seen))
        {
            return fault;
        }
    }
}
