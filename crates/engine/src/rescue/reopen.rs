//! Lifts the fence and ends the run. This journal may be out of date, so only the broker can show a queue whole.

use quorate_core::journal::{MoveState, Pass, RunState};
use quorate_core::model::halted;
use quorate_core::task::{Removal, Standing, Task};
use quorate_core::{Fault, Result};
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Marker, RunStatus, Staging, Step, StepOutcome, Stopped};

use super::Rescue;
use crate::executor::Executor;
use crate::run::{EPOCH_LEAP, steps};

const BY_HAND: &str = "the run was ended by hand";
/// Each command leaps once, so this is beyond any number of refills on another agent.
const REOPENING_LEAP: u64 = EPOCH_LEAP * 1_000_000;

pub async fn reopen(rescue: &Rescue<'_>, force: bool) -> Result<String> {
    let Rescue { log, executor, authority, epoch } = rescue;
    let Some(pass) = log.read(|state| state.open_pass().cloned()) else { return Ok("the virtual host is open".into()) };
    // The plan behind the fence may take queues that the first did not.
    if pass.fenced_at.is_some() && !(pass.planned || force) {
        let remedy = "reopen on another agent, or give --force if none has";
        return Err(Fault::Refused(format!("this agent has not heard of the final plan: {remedy}")));
    }
    let mut standings = Vec::new();
    for state in pass.moves.iter().filter(|state| state.next.is_some() || state.is_auditable()) {
        standings.push((state, standing(rescue, &pass, state, force).await?));
    }

    // Of two agents' journals, the one that let clients in must win.
    log.enter_epoch(epoch + REOPENING_LEAP);
    // A coordinator finishes this if it is cut short.
    rescue.note_fence();
    log.append(halted(BY_HAND));
    for (state, standing) in standings {
        match standing {
            Some(standing) => end(rescue, state, standing).await?,
            None => steps::record(log, &state.plan.queue, clean(rescue, &state.plan.queue, None).await?),
        }
    }
    log.append(Event::Marker(Marker::Reopening.into()));
    log.flush().await?;
    // Also those that an earlier try ended, since it may have been cut short before this.
    for queue in pass.moves.iter().map(|state| &state.plan.queue) {
        if rescue.moving(queue)?.is_whole() {
            clean(rescue, queue, Some(Removal::WithoutProof)).await?;
        }
    }
    executor.sweep(authority, &log.id, &log.read(RunState::keys_to_keep)).await?;
    let default_queue_type = log.read(|state| state.default_queue_type(false)).map(Action::DefaultQueueType);
    for action in default_queue_type.into_iter().chain([Action::Lift(pass.limits)]) {
        executor.change_fence(authority, &log.read(|state| state.fence_change(action))).await?;
    }
    let error = "it was ended by hand, on an agent".into();
    log.append(Event::Marker(Marker::Reopened.into()));
    log.append(Event::Stopped(Stopped { status: RunStatus::Failed.into(), error }));
    log.flush().await?;
    Ok(log.read(describe))
}

/// Fails unless clients may be let in to the queue. None for one that was audited before they were.
async fn standing(rescue: &Rescue<'_>, pass: &Pass, state: &MoveState, force: bool) -> Result<Option<Standing>> {
    if pass.reopening && state.started_at.is_some() && state.is_whole() {
        return Ok(None);
    }
    let plan = &state.plan;
    let unsure = |why: &str| {
        let remedy = "refill it, or give --force if another agent has";
        Err(Fault::Refused(format!("{:?} may still be staged, since {why}: {remedy}", plan.queue)))
    };
    if !(force || state.is_whole()) {
        return unsure("this agent has not seen its refill end");
    }
    match rescue.executor.standing(&steps::task(rescue.log, &plan.queue, Step::Clean)?).await? {
        Standing::Short(why) => Err(Fault::Refused(format!(
            "{:?} is not whole, since {why}: refill it first, on {} or {}",
            plan.queue, plan.source_node, plan.peer_node
        ))),
        Standing::Doubtful(why) if !force => unsure(&why),
        standing => Ok(Some(standing)),
    }
}

async fn end(rescue: &Rescue<'_>, state: &MoveState, standing: Standing) -> Result<()> {
    let queue = &state.plan.queue;
    let (begun, step) = (Kind::Begun(Step::Clean.into()), Step::Clean.into());
    let events = match standing {
        Standing::Untouched if state.started_at.is_none() => vec![Kind::Skipped(BY_HAND.into())],
        Standing::Untouched => {
            vec![Kind::Refused(BY_HAND.into()), Kind::Done(StepOutcome { step, ..StepOutcome::default() })]
        }
        Standing::Moved(outcome) => vec![begun, Kind::Done(StepOutcome { step, ..outcome })],
        Standing::Doubtful(why) | Standing::Short(why) => vec![begun, Kind::Kept(why)],
    };
    events.into_iter().for_each(|event| steps::record(rescue.log, queue, event));
    Ok(rescue.log.flush().await?)
}

/// The other agents' copies stay until a coordinator sweeps them.
async fn clean(rescue: &Rescue<'_>, queue: &str, removal: Option<Removal>) -> Result<Kind> {
    let task = steps::task(rescue.log, queue, Step::Clean)?;
    let task = Task { nodes: Vec::new(), staging: Staging::Queue, removal: removal.unwrap_or(task.removal), ..task };
    steps::call(rescue.log, rescue.executor, &rescue.authority, &task).await
}

fn describe(state: &RunState) -> String {
    let kept = state.kept_stages().into_iter().map(|stage| {
        format!("\nthe stage of {:?} is kept, since {}: `quorate resume` puts it back", stage.queue, stage.reason)
    });
    format!("virtual host {:?} is open{}", state.started.vhost, kept.collect::<String>())
}
