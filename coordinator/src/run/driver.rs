//! Drives one run under one lease: retries what fails, notices a stall, and stops it.

use std::time::Duration;

use futures::future::join_all;
use quorate_core::journal::{Direction, Pass, RunState};
use quorate_engine::Backoff;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Authority, Halted, Leased, RunStatus, Stopped, SweepRequest};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::lease::Lease;
use super::storing::Stored;
use super::{Coordinator, RunLog};
use crate::cluster::Agent;

const WATCHDOG_INTERVAL: Duration = Duration::from_millis(500);
/// After the stall deadline, how much longer putting things back may stall.
const MAX_GRACE: Duration = Duration::from_secs(30);

pub struct Driver<'a> {
    pub coordinator: &'a Coordinator,
    pub log: &'a RunLog,
    lease: &'a Lease,
    pub stored: watch::Sender<Stored>,
    pub steps_in_flight: TaskTracker,
}

impl<'a> Driver<'a> {
    pub fn new(coordinator: &'a Coordinator, log: &'a RunLog, lease: &'a Lease) -> Self {
        Self { coordinator, log, lease, stored: watch::Sender::default(), steps_in_flight: TaskTracker::new() }
    }

    pub fn authority(&self) -> Option<Authority> {
        Some(self.lease.authority.clone())
    }

    /// Fails only when the lease is lost.
    pub async fn drive(&self) -> Result<(), Status> {
        let agents = &self.coordinator.cluster.agents;
        let leased = Leased { coordinator: self.coordinator.id.clone() };
        self.log.append_under(self.lease.authority.epoch, Event::Leased(leased));
        let run = async {
            let stopped = tokio::select! {
                stopped = self.run_out() => stopped,
                () = self.lease.keep(agents) => return Err(Status::aborted("another coordinator has taken the agents")),
            };
            self.stop(stopped).await;
            Ok(())
        };
        tokio::select! {
            outcome = run => outcome,
            never = self.keep_storing() => match never {},
        }
    }

    async fn run_out(&self) -> Stopped {
        let deadline = self.coordinator.settings.stall_deadline;
        for patience in [deadline, deadline.min(MAX_GRACE)] {
            tokio::select! {
                () = self.make_passes() => break,
                () = self.stalls_for(patience) => {}
            }
            let waited = humantime::format_duration(deadline);
            let cause = Some(self.log.waiting_for()).filter(|cause| !cause.is_empty());
            let reason = format!("no progress for {waited}: {}", cause.unwrap_or("the broker is not moving".into()));
            if self.log.read(|state| state.halted.is_none()) {
                self.log.append(Event::Halted(Halted { reason, blockers: Vec::new() }));
            }
        }
        self.log.read(outcome)
    }

    /// Also finds out why a run that has no errors is not moving.
    async fn stalls_for(&self, patience: Duration) {
        let diagnose = async {
            loop {
                sleep(WATCHDOG_INTERVAL).await;
                let mut trouble = None;
                if self.log.idle() > WATCHDOG_INTERVAL {
                    let live = self.log.read(RunState::live_nodes);
                    let nodes = join_all(self.coordinator.cluster.agents.iter().map(Agent::report)).await;
                    trouble = nodes.into_iter().find(|node| !node.ready && live.contains(&node.name));
                }
                // The empty name sorts first: a node's trouble explains the queues' errors.
                self.log.set_wait("", trouble.map(|node| format!("{}: {}", node.name, node.problem)));
            }
        };
        let expire = async {
            sleep(patience).await;
            while let Some(left) = patience.checked_sub(self.log.idle()) {
                sleep(left).await;
            }
        };
        tokio::select! {
            () = expire => {}
            () = diagnose => {}
        }
    }

    /// The run is shown as stopped only once another could start.
    async fn stop(&self, stopped: Stopped) {
        let agents = &self.coordinator.cluster.agents;
        if stopped.status() != RunStatus::RollbackPending {
            let kept = self.log.read(RunState::keys_to_keep);
            let request = SweepRequest { authority: self.authority(), run_id: self.log.id.clone(), kept };
            join_all(agents.iter().map(async |agent| agent.quickly(agent.client().sweep(request.clone())).await)).await;
        }
        let _gate = self.coordinator.gate.lock().await;
        if !matches!(stopped.status(), RunStatus::Completed | RunStatus::RollbackCompleted) {
            self.coordinator.cancel_batch(self.log).await;
        }
        let reveal = self.log.append_unseen(Event::Stopped(stopped));
        self.stored_by(0).await;
        self.await_stragglers().await;
        self.lease.release(agents).await;
        self.log.clear_waits();
        reveal();
    }

    /// Tries until it works, saying meanwhile what the run waits for. The stall deadline ends the trying.
    pub async fn retry<T, F: Future<Output = Result<T, Status>>>(&self, waiter: &str, attempt: impl Fn() -> F) -> T {
        let mut waits = Backoff::default();
        loop {
            match attempt().await {
                Ok(value) => {
                    self.log.set_wait(waiter, None);
                    return value;
                }
                Err(status) => self.log.set_wait(waiter, Some(status.message().into())),
            }
            sleep(waits.next_wait()).await;
        }
    }

    /// Asks the agents in turn, for what any of them can do.
    pub async fn ask_any<T, F: Future<Output = Result<T, Status>>>(&self, ask: impl Fn(&'a Agent) -> F) -> T {
        let attempt = || async {
            let mut failure = Status::unavailable("no node is left");
            for node in self.log.read(RunState::live_nodes) {
                match async { ask(self.coordinator.cluster.agents.of_node(&node).await?).await }.await {
                    Ok(answer) => return Ok(answer),
                    Err(status) => failure = status,
                }
            }
            Err(failure)
        };
        self.retry("cluster", attempt).await
    }

    /// Looks at the latest pass.
    pub fn pass<T: Default>(&self, look: impl FnOnce(&Pass) -> T) -> T {
        self.log.read(|state| state.passes.last().map(look).unwrap_or_default())
    }
}

fn outcome(state: &RunState) -> Stopped {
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
