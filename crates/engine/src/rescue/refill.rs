//! Takes one queue through its remaining steps. Its stage stays until the virtual host is reopened.

use quorate_core::journal::MoveState;
use quorate_core::model::halted;
use quorate_core::task::{Confirmed, Standing, Task, Trial};
use quorate_core::{Fault, Result};
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{KeepAlive, Staging, Step};

use super::{Rescue, guards};
use crate::executor::Executor;
use crate::run::{EPOCH_LEAP, steps};

pub async fn refill(rescue: &Rescue<'_>, queue: &str) -> Result<String> {
    if rescue.moving(queue)?.started_at.is_none()
        && let Standing::Untouched = rescue.executor.standing(&steps::task(rescue.log, queue, Step::Clean)?).await?
    {
        return Ok(format!("queue {queue:?} is whole, and has not been moved"));
    }
    close_intruders(rescue).await?;
    // Dead letters send a group back to its drain, which this journal may have missed.
    let first = rescue.moving(queue)?;
    if first.plan.group != 0 && first.next == Some(Step::Swap) && first.landing.is_none() {
        take_step(rescue, &first, Step::Drain, false).await?;
    }
    let mut position_is_agreed = false;
    loop {
        let state = rescue.moving(queue)?;
        match state.next.filter(|&step| step != Step::Clean) {
            Some(step) => position_is_agreed = take_step(rescue, &state, step, position_is_agreed).await?,
            None if !state.is_whole() => {
                return Err(Fault::Refused(format!("the stage of {queue:?} is kept: `quorate resume` puts it back")));
            }
            None if is_sound(rescue, &state).await? => {
                return Ok(format!("queue {queue:?} is whole; {} messages were refilled", state.confirmed));
            }
            None => {}
        }
    }
}

/// The coordinator may have died between raising a lifted fence again and closing the clients that had got in.
async fn close_intruders(Rescue { log, executor, authority, .. }: &Rescue<'_>) -> Result<()> {
    let change = log.read(|state| {
        let pass = state.passes.last().filter(|pass| pass.breached && !pass.reopening)?;
        Some(state.fence_change(Action::Close(KeepAlive { queues: pass.work.keep_alive.clone() })))
    });
    match change {
        Some(change) => executor.change_fence(authority, &change).await,
        None => Ok(()),
    }
}

/// Returns whether the journal now has a position to publish from, with the repeats that it may cause.
async fn take_step(rescue: &Rescue<'_>, state: &MoveState, step: Step, position_is_agreed: bool) -> Result<bool> {
    let (Rescue { log, executor, authority, .. }, queue) = (rescue, &state.plan.queue);
    let planned = steps::task(log, queue, step)?;
    let (node, seen) = (executor.tools().broker.node().await?, rescue.observe(&planned).await?);
    guards::allow(rescue, &planned, &node, &seen).await?;
    let task = Task {
        nodes: vec![node],
        // A spool would have no second copy, and no other agent would know of it.
        staging: Staging::Queue,
        trial: Trial::Again,
        confirmed: Confirmed::new(state.confirmed, position_is_agreed),
        ..planned
    };
    // A journal that wins over the coordinator's already has to say what may be half done.
    if log.head().0 >= EPOCH_LEAP {
        steps::begin(log, queue, step);
        log.flush().await?;
    }
    let outcome = steps::call(log, *executor, authority, &task).await;
    log.flush().await?;
    let outcome = match outcome? {
        // The rest of its stage may be on another agent, so what is here is not put back as if it were all.
        Kind::Refused(why) if step == Step::Drain => {
            return Err(guards::elsewhere(&task, format!("cannot drain {queue:?} here, since {why}")));
        }
        outcome => steps::admit(log, queue, outcome)?,
    };
    let is_agreed = matches!(outcome, Kind::Repeating(_));
    // Only now, so that a try that did nothing does not make this journal win over the coordinator's.
    steps::begin(log, queue, step);
    steps::record(log, queue, outcome);
    if seen.fenced {
        rescue.note_fence();
    }
    // Before the fence the stage goes back into its source, so a coordinator must not go on to drain that again.
    if log.read(|state| state.halted.is_none() && state.passes.last().is_some_and(|pass| !pass.planned)) {
        log.append(halted("a queue was put back by hand before the fence"));
    }
    log.flush().await?;
    Ok(is_agreed)
}

/// False if the queue has to be rebuilt.
async fn is_sound(rescue: &Rescue<'_>, state: &MoveState) -> Result<bool> {
    let (Rescue { log, executor, authority, .. }, queue) = (rescue, &state.plan.queue);
    let task = steps::task(log, queue, Step::Clean)?;
    if state.is_auditable() && !task.is_live() {
        for outcome in executor.audit(authority, &[task], true).await?.into_iter().filter_map(|event| event.kind) {
            steps::record(log, queue, steps::admit(log, queue, outcome)?);
        }
        log.flush().await?;
    }
    Ok(rescue.moving(queue)?.is_whole())
}
