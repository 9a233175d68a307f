//! Raises, mends and lifts the fence.

use quorate_core::Fault;
use quorate_core::journal::{Direction, RunState};
use quorate_core::model::halted;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::{KeepAlive, Marker};

use super::context::Run;
use super::entry;
use crate::failpoints::crash_at;

pub async fn refuse_clients(run: &Run<'_>) {
    entry::gather(run).await;
    change(run, Action::Refuse(true)).await;
}

/// The queues are kept from expiring until the fence lifts.
pub async fn close_clients(run: &Run<'_>, queues: Vec<String>) {
    change(run, Action::Close(KeepAlive { queues })).await;
}

/// Raises a fence that someone else lifted. Clients may have used the queues, so the pass only puts things right.
pub async fn mend(run: &Run<'_>) {
    if !run.log.pass(|pass| pass.breached) {
        run.log.append(Event::Marker(Marker::Breached.into()));
        run.log.append(halted(Fault::Unfenced.to_string()));
    }
    run.journal.commit_all().await;
    run.journal.await_stragglers().await;
    // Raising the fence hides that it was lifted, and a step with older orders would delete what a client has published.
    run.trusting_the_fence.close();
    run.trusting_the_fence.wait().await;
    refuse_clients(run).await;
    close_clients(run, run.log.pass(|pass| pass.work.keep_alive.clone())).await;
}

/// The broker adds the default type to a queue's arguments, so a rollback needs the old one back first.
pub async fn restore_default_queue_type(run: &Run<'_>) {
    let is_rollback = run.log.pass(|pass| pass.direction == Direction::Back);
    if let Some(name) = run.log.read(RunState::replaced_default_queue_type).filter(|_| is_rollback) {
        change(run, Action::DefaultQueueType(name)).await;
    }
}

/// From here on no queue is deleted, and no depth is read as a position.
pub async fn close_pass(run: &Run<'_>) {
    run.journal.commit_everywhere(Event::Marker(Marker::Reopening.into())).await;
}

pub async fn reopen(run: &Run<'_>) {
    crash_at("coordinator.verified");
    let blocked = run.log.pass(|pass| !pass.planned && !pass.moves.is_empty());
    if let Some(name) = run.log.read(|state| state.default_queue_type(state.has_succeeded())).filter(|_| !blocked) {
        change(run, Action::DefaultQueueType(name)).await;
    }
    if let Some(limits) = run.log.pass(|pass| pass.fenced_at.map(|_| pass.limits)) {
        change(run, Action::Lift(limits)).await;
    }
    crash_at("coordinator.reopened");
    run.journal.commit(Event::Marker(Marker::Reopened.into())).await;
}

async fn change(run: &Run<'_>, action: Action) {
    let action = &action;
    let tell = |agent| async move {
        let _at_work = run.at_work.read().await;
        entry::tell(run, agent, action.clone()).await.map(|()| agent)
    };
    entry::tell_the_others(run, run.ask_any(tell).await, action).await;
}
