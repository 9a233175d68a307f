//! The one task that drives runs: it takes the lease, catches up with the agents, and drives until none is left.

use std::sync::Arc;
use std::time::Duration;

use quorate_core::journal::RunState;
use quorate_proto::v1::{SweepRequest, WriteJournalRequest};
use tonic::Status;

use super::driver::Driver;
use super::lease::Lease;
use super::{Coordinator, RunLog};
use crate::cluster::Agent;

const IDLE_POLL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);
const LEASE_WAIT: &str = "lease";

impl Coordinator {
    pub(super) async fn supervise(self: Arc<Self>) {
        loop {
            match self.runs.active().filter(|log| log.read(|state| state.stopped.is_none())) {
                Some(log) => {
                    if let Err(status) = self.take_over(&log).await {
                        log.set_wait(LEASE_WAIT, Some(status.message().into()));
                        tokio::time::sleep(RETRY).await;
                        self.runs.survey(&self.cluster.agents).await;
                    }
                }
                None => self.idle().await,
            }
        }
    }

    /// Any two majorities share an agent, so one of them always has every entry that was acted on.
    pub(super) fn majority(&self, state: &RunState) -> usize {
        let nodes = if state.passes.is_empty() { self.cluster.agents.len() } else { state.live_nodes().len() };
        nodes / 2 + 1
    }

    async fn take_over(&self, log: &Arc<RunLog>) -> Result<(), Status> {
        let handed_over = self.gate.lock().await.take();
        let lease = match handed_over {
            Some(lease) => lease,
            None => {
                let needed = log.read(|state| self.majority(state));
                let lease = self.take_lease(needed).await?;
                if self.runs.survey(&self.cluster.agents).await.answered < needed {
                    return Err(Status::unavailable("too few agents have shown their journals"));
                }
                lease
            }
        };
        {
            let mut driven = self.runs.driven.lock().await;
            let current = self.runs.active().is_some_and(|active| active.id == log.id);
            if !current || log.read(|state| state.stopped.is_some()) || log.head().0 > lease.authority.epoch {
                lease.release(&self.cluster.agents).await;
                return Ok(());
            }
            *driven = Some(log.id.clone());
        }
        log.clear_waits();
        let outcome = Driver::new(self, log, &lease).drive().await;
        *self.runs.driven.lock().await = None;
        outcome
    }

    async fn idle(&self) {
        let watch = async {
            let behind = self.runs.survey(&self.cluster.agents).await.behind;
            // The gate keeps this lease from displacing a new run's.
            if let (false, Ok(_gate)) = (behind.is_empty(), self.gate.try_lock())
                && self.runs.active().is_none()
                && let Ok(lease) = self.take_lease(self.cluster.agents.len() / 2 + 1).await
            {
                for (agent, log) in behind {
                    if let Err(status) = catch_up(agent, &log, &lease).await {
                        tracing::warn!(run = log.id, "{}", status.message());
                    }
                }
                lease.release(&self.cluster.agents).await;
            }
            if self.runs.active().is_none_or(|log| log.read(|state| state.stopped.is_some())) {
                tokio::time::sleep(IDLE_POLL).await;
            }
        };
        tokio::select! {
            () = watch => {}
            () = self.wake.notified() => {}
        }
    }
}

/// Tells an agent that was away how a run ended, so that it neither keeps its spools nor could replay them.
async fn catch_up(agent: &Agent, log: &RunLog, lease: &Lease) -> Result<(), Status> {
    let (authority, run_id) = (Some(lease.authority.clone()), log.id.clone());
    let sweep =
        SweepRequest { authority: authority.clone(), run_id: run_id.clone(), kept: log.read(RunState::keys_to_keep) };
    agent.quickly(agent.client().sweep(sweep)).await?;
    let request = WriteJournalRequest { authority, run_id, position: 0, entries: log.entries_from(0) };
    agent.quickly(agent.client().write_journal(request)).await.map(drop)
}
