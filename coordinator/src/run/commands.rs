//! What callers can ask of the coordinator's runs.

use std::sync::Arc;

use quorate_core::journal::RunState;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Command, Options, RunStatus, StartRunRequest, Started, Stopped, Verb};
use tonic::{Code, Status};

use super::{Coordinator, RunLog};
use crate::error::{blocked, error, invalid, journal_failed, run_active};

const MAX_REQUEST_ID_BYTES: usize = 256;

impl Coordinator {
    /// Oldest first.
    pub fn runs(&self) -> Vec<Arc<RunLog>> {
        self.runs.all()
    }

    /// An empty id means the run that is unfinished, or else the latest.
    pub async fn find(&self, id: &str) -> Result<Arc<RunLog>, Status> {
        let find = || if id.is_empty() { self.runs.active().or_else(|| self.runs().pop()) } else { self.runs.get(id) };
        if find().is_none() {
            self.runs.survey(&self.cluster.agents).await;
        }
        find().ok_or_else(|| match id {
            "" => error(Code::NotFound, "RUN_NOT_FOUND", "there has been no run"),
            _ => error(Code::NotFound, "RUN_NOT_FOUND", format!("there is no run {id:?}: `quorate list` shows them")),
        })
    }

    /// Checks every host, and accepts a run for each if none is blocked.
    pub async fn start(&self, request: StartRunRequest, actor: &str) -> Result<Vec<Arc<RunLog>>, Status> {
        if request.request_id.len() > MAX_REQUEST_ID_BYTES {
            return Err(invalid(format!("request_id is above the limit of {MAX_REQUEST_ID_BYTES} bytes")));
        }
        let mut gate = self.gate.lock().await;
        let mut repeated = self.runs();
        repeated
            .retain(|log| !request.request_id.is_empty() && log.read(|s| s.started.request_id == request.request_id));
        if !repeated.is_empty() {
            return Ok(repeated);
        }
        self.refuse_second_run(None)?;
        let options = request.options.unwrap_or_default();
        let proposals = self.check(&request.selection.unwrap_or_default(), &options).await?;
        self.refuse_second_run(None)?;
        if proposals.iter().any(|proposal| !proposal.planned.plan.ready) {
            return Err(blocked(proposals.iter().map(|proposal| &proposal.planned.plan)));
        }
        let lease = self.take_lease(self.cluster.agents.len()).await?;
        // Another coordinator may have begun, and died, since the check.
        self.runs.survey(&self.cluster.agents).await;
        self.refuse_second_run(None)?;

        let mut logs: Vec<Arc<RunLog>> = Vec::new();
        for proposal in proposals {
            let log = self.runs.draft();
            let started = Started {
                run_id: log.id.clone(),
                vhost: proposal.planned.plan.vhost.clone(),
                options: Some(options.clone()),
                actor: actor.into(),
                request_id: request.request_id.clone(),
                batch: logs.first().unwrap_or(&log).id.clone(),
                coordinator: self.id.clone(),
            };
            log.append_under(lease.authority.epoch, Event::Started(started));
            // The others are planned again when their turn comes.
            if logs.is_empty() {
                log.append(proposal.into_event());
            }
            self.runs.insert(log.clone());
            logs.push(log);
        }
        *gate = Some(lease);
        self.wake.notify_one();
        for log in &logs {
            log.flush().await.map_err(journal_failed)?;
        }
        Ok(logs)
    }

    fn refuse_second_run(&self, but: Option<&RunLog>) -> Result<(), Status> {
        let Some(active) = self.runs.active().filter(|log| but.is_none_or(|own| own.id != log.id)) else {
            return Ok(());
        };
        let remedy = match active.read(RunState::status) {
            RunStatus::RollbackPending => {
                format!("finish it with `quorate resume {0}` or `quorate rollback {0}`", active.id)
            }
            _ => format!("wait for it with `quorate status {} --wait`", active.id),
        };
        Err(run_active(format!("run {} is active: {remedy}", active.id)))
    }

    /// Interrupts, resumes or rolls back a run. Asking for what is already so changes nothing.
    pub async fn command(&self, id: &str, command: Command) -> Result<Arc<RunLog>, Status> {
        quorate_core::planner::validate(&Options { accept: command.accept.clone(), ..Options::default() })
            .map_err(invalid)?;
        let _gate = self.gate.lock().await;
        if self.runs.driven.lock().await.is_none() {
            self.runs.survey(&self.cluster.agents).await;
        }
        let log = self.find(id).await?;
        if log.read(|state| self.admits(state, &command))? {
            if command.verb() == Verb::Rollback {
                self.refuse_mistaken_rollback(&log)?;
            }
            if command.verb() != Verb::Interrupt {
                self.refuse_second_run(Some(&log))?;
            }
            log.append(Event::Command(command));
            self.wake.notify_one();
            log.flush().await.map_err(journal_failed)?;
        }
        Ok(log)
    }

    /// Whoever rolls back a run that moved nothing most likely means an earlier one.
    fn refuse_mistaken_rollback(&self, log: &RunLog) -> Result<(), Status> {
        let has_work = |state: &RunState| {
            !state.migrated().is_empty() || state.open_pass().is_some() || !state.kept_stages().is_empty()
        };
        let vhost = log.read(|state| state.started.vhost.clone());
        let mut others = self.runs().into_iter().rev().filter(|other| other.id != log.id);
        match others.find(|other| other.read(|state| state.started.vhost == vhost && has_work(state))) {
            Some(other) if !log.read(has_work) => Err(error(
                Code::FailedPrecondition,
                "NOTHING_TO_UNDO",
                format!(
                    "run {} has nothing to undo, since it left no queue migrated; run {1} did: `quorate rollback {1}`",
                    log.id, other.id
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Whether the command has anything to do.
    fn admits(&self, state: &RunState, command: &Command) -> Result<bool, Status> {
        let refuse =
            |why: &str| Err(error(Code::FailedPrecondition, "WRONG_RUN_STATE", format!("run {} {why}", state.id())));
        let running = state.stopped.is_none();
        if running && state.coordinator != self.id {
            return Err(run_active(format!(
                "run {} belongs to another coordinator: ask that one, or wait until this one has adopted it",
                state.id()
            )));
        }
        let nodes = state.passes.last().map(|pass| &pass.nodes[..]).unwrap_or_default();
        if let Some(unknown) = command.without_nodes.iter().find(|node| !nodes.contains(node)) {
            return Err(invalid(format!(
                "run {} has no node {unknown:?}: its nodes are {}",
                state.id(),
                nodes.join(", ")
            )));
        }
        if !command.without_nodes.is_empty()
            && state.live_nodes().iter().all(|node| command.without_nodes.contains(node))
        {
            return Err(invalid("that would give up every node: leave one that has the spool copies"));
        }
        if command.discard_stages && running {
            return refuse("is still running, and may yet put its stages back: wait until it has stopped");
        }
        match (command.verb(), state.status()) {
            (Verb::Interrupt | Verb::Unspecified, _) if running => Ok(!state.interrupted),
            (Verb::Interrupt, RunStatus::Interrupted) => Ok(false),
            (Verb::Interrupt | Verb::Unspecified, _) => refuse("has stopped, so there is nothing to interrupt"),
            (Verb::Resume, RunStatus::Completed | RunStatus::RollbackCompleted) => Ok(false),
            (Verb::Resume, _) => Ok(!running || !command.without_nodes.is_empty()),
            (Verb::Rollback, RunStatus::RollbackCompleted) => Ok(false),
            (Verb::Rollback, _) if !running => Ok(true),
            (Verb::Rollback, _) if state.direction() == quorate_core::journal::Direction::Back => Ok(false),
            (Verb::Rollback, _) => refuse("is still running: stop it with `quorate interrupt --wait` first"),
        }
    }

    /// Stops the runs that were to follow one that did not succeed.
    pub(super) async fn cancel_batch(&self, failed: &RunLog) {
        let batch = failed.read(|state| state.started.batch.clone());
        for log in self.runs().into_iter().filter(|log| log.id != failed.id) {
            if log.read(|state| state.started.batch == batch && state.status() == RunStatus::Pending) {
                let error = format!("not started, because run {} did not complete", failed.id);
                log.append(Event::Stopped(Stopped { status: RunStatus::Interrupted.into(), error }));
                if let Err(error) = log.flush().await {
                    tracing::error!(run = log.id, "{error}");
                }
            }
        }
    }
}
