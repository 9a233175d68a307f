//! What an agent that works alone must not do, since its journal may be out of date and its spools may not be all.

use quorate_core::model::Backlog;
use quorate_core::task::{Identity, Task};
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::{Staging, Step};

use super::Rescue;
use crate::run::steps;

pub fn elsewhere(task: &Task, why: String) -> Fault {
    Fault::Refused(format!("{why}: run this on {} or {}", task.plan.source_node, task.plan.peer_node))
}

/// Fails unless the agent of this node may take the step, as its journal orders it.
pub async fn allow(rescue: &Rescue<'_>, task: &Task, node: &str, seen: &Observation) -> Result<()> {
    let (queue, identity) = (&task.plan.queue, task.identify(seen, &task.manifest));
    let is_source_type = seen.queue.as_ref().is_some_and(|found| found.r#type == task.source.r#type);
    // A drain labels its queue before it takes anything.
    let is_undrained = task.step == Step::Drain && identity == Identity::Stranger && is_source_type;
    if needs_spool(task, node, is_undrained) && !rescue.executor.tools().spools.holds(&task.key) {
        return Err(elsewhere(task, format!("this agent has no spool of {queue:?}")));
    }
    if identity == Identity::Target && seen.label != task.label() && !task.has_target_type(seen) && !task.is_in_place()
    {
        return Err(Fault::Refused(format!("this agent has not heard that {queue:?} was put back: use another")));
    }
    match task.step {
        _ if task.plan.group == 0 => Ok(()),
        Step::Swap if seen.queue.is_some() && identity != Identity::Target && !task.is_in_place() => {
            // A message that expires from one of them would vanish at a name in mid-swap.
            let is_drained = |other: &Task, seen: &Observation| {
                let is_swapped = other.identify(seen, &other.manifest) == Identity::Target;
                is_swapped || seen.queue.as_ref().is_none_or(|it| it.depth.is_some_and(|depth| depth.messages() == 0))
            };
            require_of_unswapped(rescue, task, is_drained).await
        }
        // Likewise from a queue that is released.
        Step::Release => require_of_unswapped(rescue, task, |other, seen| other.has_target_type(seen)).await,
        _ => Ok(()),
    }
}

/// Without this agent's copy, an empty scan would pass for a drain that never began.
fn needs_spool(task: &Task, node: &str, is_undrained: bool) -> bool {
    let is_spooled = task.manifest.segments.iter().any(|segment| !segment.nodes.is_empty());
    let is_keeper = [&task.plan.source_node, &task.plan.peer_node].into_iter().any(|keeper| keeper == node);
    let may_be_unheard_of = task.step == Step::Drain && !is_undrained && (task.plan.messages > 0 || !is_keeper);
    is_spooled || (may_be_unheard_of && task.staging != Staging::Queue)
}

/// Asks the broker about the rest of the queue's dead-letter group, since another agent may have worked on them.
async fn require_of_unswapped(
    rescue: &Rescue<'_>,
    task: &Task,
    is_ready: impl Fn(&Task, &Observation) -> bool,
) -> Result<()> {
    let unswapped: Vec<_> = rescue.log.read(|state| {
        let moves = state.passes.last().into_iter().flat_map(|pass| pass.moves.iter());
        let group = moves.filter(|other| other.plan.group == task.plan.group && other.started_at.is_some());
        let unswapped = group.filter(|other| other.next.is_some_and(|next| next <= Step::Swap));
        unswapped.map(|other| other.plan.queue.clone()).filter(|other| *other != task.plan.queue).collect()
    });
    for queue in &unswapped {
        let other = steps::task(rescue.log, queue, Step::Swap)?;
        if !is_ready(&other, &rescue.observe(&other).await?) {
            let first = format!("{:?} shares dead letters with {queue:?}", task.plan.queue);
            return Err(Fault::Refused(format!("{first}: refill that one, and then this one again")));
        }
    }
    Ok(())
}
