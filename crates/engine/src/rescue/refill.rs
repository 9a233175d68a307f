//! Takes one queue through its remaining steps. Its stage stays until the virtual host is reopened.

use quorate_core::journal::MoveState;
use quorate_core::model::halted;
use quorate_core::task::{Confirmed, Standing, Task, Trial};
use quorate_core::{Fault, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Staging, Step};

use super::{EPOCH_LEAP, Rescue};
use crate::broker::Place;
use crate::executor::Executor;
use crate::run::steps;

pub async fn refill(rescue: &Rescue<'_>, queue: &str) -> Result<String> {
    if rescue.moving(queue)?.started_at.is_none()
        && let Standing::Untouched = rescue.executor.standing(&steps::task(rescue.log, queue, Step::Clean)?).await?
    {
        return Ok(format!("queue {queue:?} is whole, and has not been moved"));
    }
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

/// Returns whether the journal now has a position to publish from, with the repeats that it may cause.
async fn take_step(rescue: &Rescue<'_>, state: &MoveState, step: Step, position_is_agreed: bool) -> Result<bool> {
    let (Rescue { log, executor, authority, .. }, queue) = (rescue, &state.plan.queue);
    let task = Task {
        nodes: vec![executor.tools().broker.node().await?],
        trial: Trial::Again,
        confirmed: Confirmed::new(state.confirmed, position_is_agreed),
        ..steps::task(log, queue, step)?
    };
    let elsewhere = |why: String| {
        Fault::Refused(format!("{why}: run this on {} or {}", state.plan.source_node, state.plan.peer_node))
    };
    // Without this agent's copy, an empty scan would pass for a drain that never began.
    let is_keeper = [&state.plan.source_node, &state.plan.peer_node].into_iter().any(|node| task.nodes.contains(node));
    let may_be_staged = state.plan.messages > 0 || (step == Step::Drain && !is_keeper);
    if may_be_staged && task.staging != Staging::Queue && !executor.tools().spools.holds(&task.key) {
        return Err(elsewhere(format!("this agent has no spool of {queue:?}")));
    }
    if step == Step::Release && state.plan.group != 0 {
        require_group_swapped(rescue, &task).await?;
    }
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
            return Err(elsewhere(format!("cannot drain {queue:?} here, since {why}")));
        }
        outcome => steps::admit(log, queue, outcome)?,
    };
    let is_agreed = matches!(outcome, Kind::Repeating(_));
    // Only now, so that a try that did nothing does not make this journal win over the coordinator's.
    steps::begin(log, queue, step);
    steps::record(log, queue, outcome);
    // Before the fence the stage goes back into its source, so a coordinator must not go on to drain that again.
    if log.read(|state| state.halted.is_none() && state.passes.last().is_some_and(|pass| !pass.planned)) {
        log.append(halted("a queue was put back by hand before the fence"));
    }
    log.flush().await?;
    Ok(is_agreed)
}

/// A queue that is released lets its messages expire, and their dead letters would vanish at a name in mid-swap.
async fn require_group_swapped(rescue: &Rescue<'_>, task: &Task) -> Result<()> {
    let unswapped: Vec<_> = rescue.log.read(|state| {
        let moves = state.passes.last().into_iter().flat_map(|pass| pass.moves.iter());
        let group = moves.filter(|other| other.plan.group == task.plan.group && other.started_at.is_some());
        let unswapped = group.filter(|other| other.next.is_some_and(|next| next <= Step::Swap));
        unswapped.map(|other| other.plan.queue.clone()).collect()
    });
    for queue in &unswapped {
        // Another agent may have swapped it, which only the broker shows.
        let other = steps::task(rescue.log, queue, Step::Swap)?;
        let seen = rescue.executor.tools().broker.observe(Place { vhost: &task.vhost, queue, key: "" }.look()).await?;
        if seen.queue.is_none_or(|found| found.r#type != other.target.r#type) {
            let first = format!("{:?} shares dead letters with {queue:?}", task.plan.queue);
            return Err(Fault::Refused(format!("{first}: refill that one, and then this one again")));
        }
    }
    Ok(())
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
