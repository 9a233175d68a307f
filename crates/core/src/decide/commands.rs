//! Which of an operator's commands a run takes.

use quorate_proto::v1::{Command, RunStatus, Verb};

use crate::journal::{Direction, RunState};
use crate::refusal::{Reason, Refusal};

/// Whether the command, given to this coordinator, has anything to do.
pub fn admit_command(state: &RunState, command: &Command, coordinator: &str) -> Result<bool, Refusal> {
    let refuse = |reason: Reason, why: &str| Err(reason.because(format!("run {} {why}", state.id())));
    let running = state.stopped.is_none();
    if running && state.coordinator != coordinator {
        let why = "belongs to another coordinator: ask that one, or wait until this one has adopted it";
        return refuse(Reason::RunActive, why);
    }
    let nodes = state.passes.last().map_or(&[][..], |pass| &pass.nodes);
    if let Some(unknown) = command.without_nodes.iter().find(|node| !nodes.contains(node)) {
        let why = format!("has no node {unknown:?}: its nodes are {}", nodes.join(", "));
        return refuse(Reason::InvalidArgument, &why);
    }
    if !command.without_nodes.is_empty() && state.live_nodes().iter().all(|node| command.without_nodes.contains(node)) {
        return Err(
            Reason::InvalidArgument.because("that would give up every node: leave one that has the spool copies")
        );
    }
    let wrong_state = |why: &str| refuse(Reason::WrongRunState, why);
    if command.discard_stages && running {
        return wrong_state("is still running, and may yet put its stages back: wait until it has stopped");
    }
    match (command.verb(), state.status()) {
        (Verb::Interrupt | Verb::Unspecified, _) if running => Ok(!state.interrupted),
        (Verb::Interrupt, RunStatus::Interrupted) => Ok(false),
        (Verb::Interrupt | Verb::Unspecified, _) => wrong_state("has stopped, so there is nothing to interrupt"),
        (Verb::Resume, RunStatus::Completed | RunStatus::RollbackCompleted) => Ok(false),
        (Verb::Resume, _) => Ok(!running || !command.without_nodes.is_empty()),
        (Verb::Rollback, RunStatus::RollbackCompleted) => Ok(false),
        (Verb::Rollback, _) if !running => Ok(true),
        (Verb::Rollback, _) if state.direction() == Direction::Back => Ok(false),
        (Verb::Rollback, _) => wrong_state("is still running: stop it with `quorate interrupt --wait` first"),
    }
}
