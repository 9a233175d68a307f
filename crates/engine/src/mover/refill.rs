//! Puts a stage back into its queue in two steps: the refill, in which nothing expires, and the release.

use std::time::Duration;

use quorate_core::model::Backlog;
use quorate_core::task::Start;
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Repeat, StepOutcome};
use tokio::time::{Instant, sleep};

use super::attempt::Attempt;
use super::plug::{plug, unplug};
use super::publish::publish;
use crate::broker::Look;
use crate::failpoints;

const RETURN_PATIENCE: Duration = Duration::from_secs(5);
const RETURN_POLL: Duration = Duration::from_millis(2);

pub async fn refill(attempt: &Attempt<'_>) -> Result<Kind> {
    let task = attempt.task;
    let (end, plugged) = task.exact_part();
    if task.is_in_use() || end == 0 {
        let (confirmed, position_known) = (task.confirmed.count(), task.keeps_position());
        return attempt.done(StepOutcome { confirmed, position_known, ..StepOutcome::default() });
    }
    let (start, depth, mut room) = match find_start(attempt, plugged, end).await? {
        Start::Exact { published, depth, room } => (published, depth, room),
        Start::Unknown(repeat) => return Ok(Kind::Repeating(repeat)),
    };
    // A queue that someone has bound to dead letters never stays empty, and no plug could be sure to be its head.
    let needs_empty_queue = start == 0 && (plugged || depth > 0);
    if needs_empty_queue {
        let is_fed = task.has_unplanned_bindings(&attempt.observe(attempt.look_with_bindings(false)).await?);
        match depth {
            // With no plug it would dead-letter into queues whose depth is still read as their position.
            _ if is_fed && plugged && task.plan.group != 0 => {
                return attempt.done(StepOutcome { position_known: true, ..StepOutcome::default() });
            }
            _ if is_fed => {}
            0 => {
                plug(attempt).await?;
                room.messages = room.messages.saturating_sub(1);
            }
            _ if plugged && task.is_repeat() && attempt.broker.may_be_plugged(attempt.at).await? => {}
            _ => return Err(Fault::Stale(format!("{depth} messages arrived after the swap"))),
        }
    }
    let confirmed = publish(attempt, start..end, room).await?;
    failpoints::crash_at("agent.refill.end");

    if plugged {
        task.require_plugged(&attempt.observe(attempt.look_with_bindings(false)).await?, confirmed.min(end))?;
    }
    if task.is_late() {
        mark_redelivered(attempt).await?;
    }
    attempt.done(StepOutcome { confirmed, position_known: true, ..StepOutcome::default() })
}

pub async fn release(attempt: &Attempt<'_>) -> Result<Kind> {
    let task = attempt.task;
    if task.exact_part().1 {
        unplug(attempt).await?;
    }
    let end = task.manifest.messages();
    let mut outcome = attempt.done(StepOutcome { confirmed: end, ..StepOutcome::default() });
    if task.confirmed.count() < end {
        let (start, reached) = match find_start(attempt, false, end).await? {
            Start::Exact { published, room, .. } => (published, publish(attempt, published..end, room).await?),
            Start::Unknown(repeat) => return Ok(Kind::Repeating(repeat)),
        };
        // The queue may have been replaced meanwhile, and no audit follows a late release.
        task.filled_depth(&attempt.observe(attempt.look(false)).await?)?;
        match end.saturating_sub(reached) {
            0 => {}
            // The next try measures the room again.
            _ if reached > start => return Ok(Kind::Repeating(Repeat { position: reached, messages: 0 })),
            left => outcome = Ok(Kind::Kept(format!("the queue is full, so {left} messages wait for consumers"))),
        }
    }
    if !task.is_late() {
        mark_redelivered(attempt).await?;
    }
    failpoints::crash_at("agent.release.end");
    outcome
}

async fn find_start(attempt: &Attempt<'_>, plugged: bool, end: u64) -> Result<Start> {
    let task = attempt.task;
    let look = match task.confirmed.is_exact() {
        true => attempt.look(task.is_repeat() || task.may_use_queue()),
        false => attempt.look_with_bindings(true),
    };
    let may_be_elsewhere = !task.confirmed.is_exact() || attempt.stage.node != task.plan.target_node;
    let seen = attempt.observe(Look { barrier: may_be_elsewhere, ledger: Some(task.refill_ledger()), ..look }).await?;
    task.start(&seen, plugged, end, attempt.now())
}

async fn mark_redelivered(attempt: &Attempt<'_>) -> Result<()> {
    let messages = attempt.task.to_mark();
    if messages > 0 && await_returns(attempt).await?.is_some_and(|seen| attempt.task.may_mark(&seen)) {
        attempt.broker.mark_redelivered(attempt.at, messages).await?;
        await_returns(attempt).await?;
    }
    Ok(())
}

/// None if messages stay unacknowledged, as dead letters that wait for their target do.
async fn await_returns(attempt: &Attempt<'_>) -> Result<Option<Observation>> {
    let deadline = Instant::now() + RETURN_PATIENCE;
    while Instant::now() < deadline {
        let seen = attempt.observe(attempt.look(attempt.task.is_repeat())).await?;
        if attempt.task.filled_depth(&seen)?.unacknowledged == 0 {
            return Ok(Some(seen));
        }
        sleep(RETURN_POLL).await;
    }
    Ok(None)
}
