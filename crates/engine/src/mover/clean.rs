//! Removes a stage. Nothing else does, but for the sweep that finishes this on agents that were away.

use quorate_core::model::Backlog;
use quorate_core::task::Removal;
use quorate_core::{Fault, Result};
use quorate_proto::v1::StepOutcome;
use quorate_proto::v1::move_event::Kind;

use super::attempt::Attempt;
use crate::failpoints;

/// The audit has shown the queue to be whole and durable. This shows that it is still the same queue.
pub async fn clean(attempt: &Attempt<'_>) -> Result<Kind> {
    let task = attempt.task;
    let comparisons = match task.removal {
        _ if task.manifest.messages() == 0 => Vec::new(),
        Removal::WithoutProof => Vec::new(),
        Removal::Barred(missing) => {
            return Ok(Kind::Kept(format!("{missing} confirmed messages are not in the queue")));
        }
        Removal::WithProof => {
            let seen = attempt.observe(attempt.look(false)).await?;
            match task.filled_depth(&seen) {
                Err(Fault::Lost(why)) => return Ok(Kind::Kept(why)),
                other => other.map(|_| task.compare_declaration(&seen))?,
            }
        }
    };
    match tidy_broker(attempt).await {
        Ok(()) | Err(Fault::NotFound(_)) => {}
        Err(fault) => return Err(fault),
    }
    attempt.stage.remove_spools(&task.manifest).await?;
    failpoints::crash_at("agent.clean.end");
    attempt.done(StepOutcome { comparisons, ..StepOutcome::default() })
}

async fn tidy_broker(Attempt { task, broker, at, stage, .. }: &Attempt<'_>) -> Result<()> {
    let exchanges = task.leftover_exchanges();
    if !exchanges.is_empty() {
        let mut channel = broker.channel(*at).await?;
        for exchange in &exchanges {
            channel.delete_exchange(exchange).await?;
        }
    }
    let temporary = stage.temporary.filter(|_| task.may_use_queue());
    if let Some(temporary) = temporary
        && temporary.exists().await?
    {
        temporary.delete().await?;
    }
    // Healing a partition could bring back what was deleted.
    if temporary.is_some() || !exchanges.is_empty() {
        broker.require_one_cluster().await?;
    }
    Ok(())
}
