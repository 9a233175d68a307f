//! The one task that drives runs: it takes the lease, catches up with the agents, and drives until none is left.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use quorate_core::decide::majority;
use quorate_core::journal::RunState;
use quorate_core::{Fault, Reason, Refusal};
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Authority, Leased, RunStatus, Stopped};

use super::Coordinator;
use crate::cluster::{Agent, Lease};
use crate::run::{Planner, Run, RunLog, drive};

const IDLE_POLL: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);
const LEASE_WAIT: &str = "lease";

/// Never returns. It begins with any run that is unfinished.
pub async fn supervise(coordinator: Arc<Coordinator>) {
    let Coordinator { runs, cluster, wake, .. } = &*coordinator;
    loop {
        match runs.active().filter(|log| log.read(|state| state.stopped.is_none())) {
            Some(log) => {
                if let Err(refusal) = take_over(&coordinator, &log).await {
                    log.set_wait(LEASE_WAIT, Some(refusal.message));
                    tokio::time::sleep(RETRY).await;
                    runs.survey(&cluster.agents).await;
                }
            }
            None => tokio::select! {
                biased;
                () = wake.notified() => {}
                () = idle(&coordinator) => {}
            },
        }
    }
}

async fn take_over(coordinator: &Coordinator, log: &RunLog) -> Result<(), Refusal> {
    let (runs, agents) = (&coordinator.runs, &coordinator.cluster.agents);
    let handed_over = coordinator.gate.lock().await.take();
    let lease = match handed_over {
        Some(lease) => lease,
        None => {
            let needed = log.read(|state| majority(state, agents.len()));
            let lease = coordinator.take_lease(needed).await?;
            let survey = runs.survey(agents).await;
            if survey.answered < needed || survey.lacks_work_by_hand {
                return Err(Reason::AgentsUnreachable.because("too few agents have shown their journals"));
            }
            lease
        }
    };
    {
        let mut driven = runs.driven.lock().await;
        let current = runs.active().is_some_and(|active| active.id == log.id);
        if !current || log.read(|state| state.stopped.is_some()) || log.head().0 > lease.authority.epoch {
            lease.release(agents).await;
            return Ok(());
        }
        *driven = Some(log.id.clone());
    }
    log.clear_waits();
    log.enter_epoch(lease.authority.epoch);
    log.append(Event::Leased(Leased { coordinator: coordinator.id.clone() }));
    let run = Run::new(log, agents, &lease.authority);
    let outcome = tokio::select! {
        biased;
        outcome = run_out(coordinator, &run, &lease) => outcome,
        never = run.journal.keep_storing() => match never {},
    };
    *runs.driven.lock().await = None;
    outcome
}

/// Fails only when the lease is lost. The run is shown as stopped only once another could start.
async fn run_out(coordinator: &Coordinator, run: &Run<'_>, lease: &Lease) -> Result<(), Refusal> {
    let (Run { log, agents, .. }, settings) = (run, &coordinator.settings);
    let planner = Planner { cluster: &coordinator.cluster, thresholds: &settings.thresholds };
    let stopped = tokio::select! {
        biased;
        () = lease.keep(agents) => return Err(Reason::RunActive.because("another coordinator has taken the agents")),
        stopped = drive(run, &planner, settings.stall_deadline) => stopped,
    };
    if stopped.status() != RunStatus::RollbackPending {
        let sweeps = join_all(agents.iter().map(|agent| sweep(agent, log, run.authority))).await;
        // Only an agent that lacks the run's end is caught up with, and swept then.
        let unswept = agents.iter().zip(sweeps).filter(|(_, swept)| swept.is_err());
        unswept.for_each(|(agent, _)| run.journal.leave_behind(agent));
    }
    let _gate = coordinator.gate.lock().await;
    if !matches!(stopped.status(), RunStatus::Completed | RunStatus::RollbackCompleted) {
        cancel_batch(coordinator, log).await;
    }
    let reveal = log.append_unseen(Event::Stopped(stopped));
    run.journal.stored_by(0).await;
    run.journal.await_stragglers().await;
    lease.release(agents).await;
    log.clear_waits();
    reveal();
    Ok(())
}

/// Stops the runs that were to follow one that did not succeed.
async fn cancel_batch(coordinator: &Coordinator, failed: &RunLog) {
    let batch = failed.read(|state| state.started.batch.clone());
    for log in coordinator.runs.all().into_iter().filter(|log| log.id != failed.id) {
        if log.read(|state| state.started.batch == batch && state.status() == RunStatus::Pending) {
            let error = format!("not started, because run {} did not complete", failed.id);
            log.append(Event::Stopped(Stopped { status: RunStatus::Interrupted.into(), error }));
            if let Err(error) = log.flush().await {
                tracing::error!(run = log.id, "{error}");
            }
        }
    }
}

async fn idle(coordinator: &Coordinator) {
    let (runs, agents) = (&coordinator.runs, &coordinator.cluster.agents);
    let behind = runs.survey(agents).await.behind;
    // The gate keeps this lease from displacing a new run's.
    if let (false, Ok(_gate)) = (behind.is_empty(), coordinator.gate.try_lock())
        && runs.active().is_none()
        && let Ok(lease) = coordinator.take_lease(agents.len() / 2 + 1).await
    {
        for (agent, log) in behind {
            if let Err(fault) = catch_up(agent, &log, &lease.authority).await {
                tracing::warn!(run = log.id, "{fault}");
            }
        }
        lease.release(agents).await;
    }
    if runs.active().is_none_or(|log| log.read(|state| state.stopped.is_some())) {
        tokio::time::sleep(IDLE_POLL).await;
    }
}

/// Tells an agent that was away how a run ended, so that it neither keeps its spools nor could replay them.
async fn catch_up(agent: &Agent, log: &RunLog, authority: &Authority) -> Result<(), Fault> {
    sweep(agent, log, authority).await?;
    agent.quickly(agent.executor.write_journal(authority, &log.id, 0, log.entries_from(0))).await
}

async fn sweep(agent: &Agent, log: &RunLog, authority: &Authority) -> Result<(), Fault> {
    agent.quickly(agent.executor.sweep(authority, &log.id, &log.read(RunState::keys_to_keep))).await
}
