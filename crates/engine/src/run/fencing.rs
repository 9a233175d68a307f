//! Begins a pass's stay behind the fence.

use quorate_proto::v1::Marker;
use quorate_proto::v1::entry::Event;

use super::context::Run;
use super::fence;
use super::planning::{Planner, note_limits, plan_again};
use crate::failpoints::crash_at;

/// Refuses new clients, checks that closing the present ones destroys nothing, closes them, and plans for good.
pub async fn fence(run: &Run<'_>, planner: &Planner<'_>) {
    if run.log.pass(|pass| pass.fenced_at.is_none()) {
        if run.log.pass(|pass| pass.moves.iter().any(|state| state.started_at.is_some())) {
            note_limits(run, planner).await;
        }
        run.journal.commit(Event::Marker(Marker::Fencing.into())).await;
    }
    fence::refuse_clients(run).await;
    let Some(work) = plan_again(run, planner).await else { return };
    fence::close_clients(run, work.keep_alive).await;
    crash_at("coordinator.fenced");
    let Some(work) = plan_again(run, planner).await else { return };
    run.journal.commit_everywhere(Event::Planned(work)).await;
    crash_at("coordinator.planned");
}
