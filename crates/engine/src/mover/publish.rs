//! Copies part of a stage into its queue.

use std::ops::Range;
use std::time::Duration;

use quorate_core::{Fault, Result};

use super::attempt::Attempt;
use crate::broker::Window;
use crate::failpoints;
use crate::stage::StageReader;

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

pub async fn publish(attempt: &Attempt<'_>, positions: Range<u64>) -> Result<()> {
    let Attempt { task, broker, at, stage, progress, .. } = attempt;
    if positions.is_empty() {
        return Ok(());
    }
    let (start, window) = (positions.start, if task.is_live() { Window::NARROW } else { Window::WIDE });
    let mut publisher = broker.publish(*at, window, Some((&task.refill_ledger(), start))).await?;
    let mut stage = StageReader::new(stage, &task.manifest.segments, positions);
    let published = async {
        while let Some((pieces, messages)) = stage.next().await? {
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
    progress.send_replace(start + publisher.confirmed());
    outcome?;
    publisher.close().await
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
