//! What one agent knows of a run.

use quorate_core::journal::RunState;

use crate::stage::Spools;

pub fn show(state: &RunState, spools: &dyn Spools) -> String {
    let mut lines = vec![format!("run {} on virtual host {:?}: {:?}", state.id(), state.started.vhost, state.status())];
    if let Some(pass) = state.passes.last() {
        lines.push(format!("fence: {}", if pass.is_fenced() { "up" } else { "down" }));
        lines.extend(pass.moves.iter().map(|queue| {
            let standing = match queue.next {
                Some(step) if !queue.is_whole() => format!("needs a refill; its next step is {step:?}"),
                Some(_) if queue.started_at.is_none() => "not begun, as far as this agent has heard".into(),
                _ if queue.has_moved() => "moved".into(),
                _ => queue.failure().map_or("not moved".into(), |why| format!("not moved: {why}")),
            };
            let copy = if spools.holds(&state.key(queue)) { "; this agent has a spool" } else { "" };
            format!("queue {:?}: {standing}{copy}", queue.plan.queue)
        }));
    }
    lines.join("\n")
}
