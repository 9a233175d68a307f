//! What a run does next. Every answer follows from its journal alone, so any process that has the journal can go on.

mod commands;
mod moves;

use quorate_proto::v1::{RunStatus, SnapshotKind, Stopped};

pub use self::commands::admit_command;
pub use self::moves::{SHARES, Stretch, reason_to_give_up, reason_to_skip};
use crate::journal::{Direction, Pass, RunState};
use crate::model::MoveRules;

/// Each ends with an entry that makes the next one another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Plan the pass that is wanted, and begin it or halt.
    Prepare,
    /// Take every step that belongs to this part of the pass.
    Move(Stretch),
    /// Shut clients out and plan for good, or halt.
    Fence,
    TakeSnapshots,
    /// Read every new queue again, and close the pass unless one has to be rebuilt.
    Audit,
    /// Close a pass that was never planned for good.
    Close,
    Reopen,
    Stop,
}

pub fn next(state: &RunState) -> Action {
    let Some(pass) = state.open_pass() else {
        let goes_on = state.wanted.is_some() && state.kept_stages().is_empty() && !state.is_winding_down();
        return if goes_on { Action::Prepare } else { Action::Stop };
    };
    let has_steps = |stretch: Stretch| pass.moves.iter().any(|moving| stretch.next(moving).is_some());
    match pass {
        Pass { reopened_at: Some(_), .. } => Action::Move(Stretch::Reopened),
        Pass { reopening: true, .. } => Action::Reopen,
        Pass { planned: true, .. } if wants_snapshots(state, pass) => Action::TakeSnapshots,
        Pass { planned: true, .. } if has_steps(Stretch::Fenced) => Action::Move(Stretch::Fenced),
        Pass { planned: true, .. } => Action::Audit,
        Pass { fenced_at: None, .. } if has_steps(Stretch::BeforeFence) => Action::Move(Stretch::BeforeFence),
        _ if pass.moves.is_empty() || state.is_winding_down() => Action::Close,
        _ => Action::Fence,
    }
}

fn wants_snapshots(state: &RunState, pass: &Pass) -> bool {
    let is_asked = !matches!(state.options.snapshot(), SnapshotKind::Unspecified | SnapshotKind::None);
    is_asked && !pass.snapshots_taken && !state.is_winding_down()
}

/// The queues that a further pass would take. None before the first, whose options choose them.
pub fn left_to_move(state: &RunState) -> Option<Vec<String>> {
    let (first, migrated) = (state.passes.first()?, state.migrated());
    let chosen = first.moves.iter().filter(|queue| !queue.plan.is_rebuild()).map(|queue| queue.plan.queue.as_str());
    let forward = state.direction() == Direction::Forward;
    Some(chosen.filter(|queue| migrated.contains_key(queue) != forward).map(Into::into).collect())
}

/// Any two majorities share an agent, so one of them always has every entry that was acted on.
pub fn majority(state: &RunState, agents: usize) -> usize {
    let nodes = if state.passes.is_empty() { agents } else { state.live_nodes().len() };
    nodes / 2 + 1
}

/// How a run ends, if it does so now.
pub fn outcome(state: &RunState) -> Stopped {
    let halted = state.halted.as_ref().map(|halted| halted.reason.clone());
    // An interrupt explains the queues that were put back, and no others.
    let failures =
        state.failures().filter(|(queue, _)| !(state.interrupted && queue.refused.is_some() && queue.is_whole()));
    let mut refusals = failures.map(|(queue, why)| format!("queue {:?}: {why}", queue.plan.queue));
    let refused = refusals.next().map(|first| match refusals.count() {
        0 => first,
        more => format!("{first} (and {more} more queues failed)"),
    });
    let (status, error) = match halted.or(refused) {
        error if state.open_pass().is_some() => (RunStatus::RollbackPending, error),
        _ if state.has_succeeded() && state.direction() == Direction::Back => (RunStatus::RollbackCompleted, None),
        _ if state.has_succeeded() => (RunStatus::Completed, None),
        Some(error) => (RunStatus::Failed, Some(error)),
        None if state.interrupted => (RunStatus::Interrupted, None),
        None => (RunStatus::Interrupted, Some("the other queues would not have finished within --max-outage".into())),
    };
    Stopped { status: status.into(), error: error.unwrap_or_default() }
}
