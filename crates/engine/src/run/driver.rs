//! Performs a run's actions until it ends or stalls.

use std::time::Duration;

use futures::future::join_all;
use quorate_core::decide::{self, Action, Stretch};
use quorate_core::journal::RunState;
use quorate_core::model::halted;
use quorate_proto::v1::Stopped;
use tokio::time::sleep;

use super::context::Run;
use super::planning::Planner;
use super::{audit, entry, fence, fencing, moves, planning, snapshots};
use crate::cluster::Agent;
use crate::failpoints::crash_at;

const WATCHDOG_INTERVAL: Duration = Duration::from_millis(500);
/// After the stall deadline, how much longer putting things back may stall.
const MAX_GRACE: Duration = Duration::from_secs(30);

/// A run that makes no progress for `deadline` is halted, which makes it put back what it can.
pub async fn drive(run: &Run<'_>, planner: &Planner<'_>, deadline: Duration) -> Stopped {
    for patience in [deadline, deadline.min(MAX_GRACE)] {
        tokio::select! {
            biased;
            () = perform(run, planner) => break,
            () = stall(run, patience) => {}
            () = diagnose(run) => {}
        }
        let cause = run.log.waiting_for().unwrap_or("the broker is not moving".into());
        if run.log.read(|state| state.halted.is_none()) {
            run.log.append(halted(format!("no progress for {}: {cause}", humantime::format_duration(deadline))));
        }
    }
    run.log.read(decide::outcome)
}

async fn perform(run: &Run<'_>, planner: &Planner<'_>) {
    run.journal.commit_all().await;
    entry::gather(run).await;
    // A mending that was cut short may have left clients connected behind the fence.
    if run.log.pass(|pass| pass.breached && !pass.reopening) {
        fence::mend(run).await;
    }
    loop {
        match run.log.read(decide::next) {
            Action::Prepare => planning::prepare(run, planner).await,
            Action::Fence => {
                crash_at("coordinator.prepared");
                fencing::fence(run, planner).await;
            }
            Action::TakeSnapshots => snapshots::take(run).await,
            Action::Move(stretch) => {
                if stretch == Stretch::Fenced {
                    fence::restore_default_queue_type(run).await;
                }
                moves::move_queues(run, stretch).await;
            }
            Action::Audit => {
                if audit::audit(run).await {
                    crash_at("coordinator.audited");
                    fence::close_pass(run).await;
                }
            }
            Action::Close => fence::close_pass(run).await,
            Action::Reopen => fence::reopen(run).await,
            Action::Stop => return snapshots::delete(run).await,
        }
    }
}

async fn stall(run: &Run<'_>, patience: Duration) {
    sleep(patience).await;
    while let Some(left) = patience.checked_sub(run.log.idle()).filter(|left| !left.is_zero()) {
        sleep(left).await;
    }
}

/// Finds out why a run that has no errors is not moving.
async fn diagnose(run: &Run<'_>) {
    loop {
        sleep(WATCHDOG_INTERVAL).await;
        let mut trouble = None;
        if run.log.idle() > WATCHDOG_INTERVAL {
            let live = run.log.read(RunState::live_nodes);
            let nodes = join_all(run.agents.iter().map(Agent::report)).await;
            trouble = nodes.into_iter().find(|node| !node.ready && live.contains(&node.name));
        }
        // The empty name sorts first: a node's trouble explains the queues' errors.
        run.log.set_wait("", trouble.map(|node| format!("{}: {}", node.name, node.problem)));
    }
}
