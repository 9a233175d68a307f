//! What callers can ask of the coordinator's runs.

use std::sync::Arc;

use quorate_core::decide::admit_command;
use quorate_core::journal::RunState;
use quorate_core::{Reason, Refusal, planner};
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Command, Options, RunStatus, StartRunRequest, Started, Verb};

use super::Coordinator;
use crate::run::RunLog;

const MAX_REQUEST_ID_BYTES: usize = 256;

impl Coordinator {
    /// Oldest first.
    pub fn runs(&self) -> Vec<Arc<RunLog>> {
        self.runs.all()
    }

    /// An empty id means the run that is unfinished, or else the latest.
    pub async fn find(&self, id: &str) -> Result<Arc<RunLog>, Refusal> {
        let find = || if id.is_empty() { self.runs.active().or_else(|| self.runs().pop()) } else { self.runs.get(id) };
        if find().is_none() {
            self.runs.survey(&self.cluster.agents).await;
        }
        find().ok_or_else(|| match id {
            "" => Reason::RunNotFound.because("there has been no run"),
            _ => Reason::RunNotFound.because(format!("there is no run {id:?}: `quorate list` shows them")),
        })
    }

    /// Checks every host, and accepts a run for each if none is blocked.
    pub async fn start(&self, request: StartRunRequest, actor: &str) -> Result<Vec<Arc<RunLog>>, Refusal> {
        if request.request_id.len() > MAX_REQUEST_ID_BYTES {
            return Err(Reason::InvalidArgument
                .because(format!("request_id is above the limit of {MAX_REQUEST_ID_BYTES} bytes")));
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
            return Err(Refusal::blocked(proposals.iter().map(|proposal| &proposal.planned.plan)));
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
            log.enter_epoch(lease.authority.epoch);
            log.append(Event::Started(started));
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
            log.flush().await?;
        }
        Ok(logs)
    }

    fn refuse_second_run(&self, but: Option<&RunLog>) -> Result<(), Refusal> {
        let Some(active) = self.runs.active().filter(|log| but.is_none_or(|own| own.id != log.id)) else {
            return Ok(());
        };
        let remedy = match active.read(RunState::status) {
            RunStatus::RollbackPending => {
                format!("finish it with `quorate resume {0}` or `quorate rollback {0}`", active.id)
            }
            _ => format!("wait for it with `quorate status {} --wait`", active.id),
        };
        Err(Reason::RunActive.because(format!("run {} is active: {remedy}", active.id)))
    }

    /// Interrupts, resumes or rolls back a run. Asking for what is already so changes nothing.
    pub async fn command(&self, id: &str, command: Command) -> Result<Arc<RunLog>, Refusal> {
        planner::validate(&Options { accept: command.accept.clone(), ..Options::default() })
            .map_err(|why| Reason::InvalidArgument.because(why))?;
        let _gate = self.gate.lock().await;
        if self.runs.driven.lock().await.is_none() {
            self.runs.survey(&self.cluster.agents).await;
        }
        let log = self.find(id).await?;
        if log.read(|state| admit_command(state, &command, &self.id))? {
            if command.verb() == Verb::Rollback {
                self.refuse_mistaken_rollback(&log)?;
            }
            if command.verb() != Verb::Interrupt {
                self.refuse_second_run(Some(&log))?;
            }
            log.append(Event::Command(Command { spare_untried: true, ..command }));
            self.wake.notify_one();
            log.flush().await?;
        }
        Ok(log)
    }

    /// Whoever rolls back a run that moved nothing most likely means an earlier one.
    fn refuse_mistaken_rollback(&self, log: &RunLog) -> Result<(), Refusal> {
        let has_work = |state: &RunState| {
            !state.migrated().is_empty() || state.open_pass().is_some() || !state.kept_stages().is_empty()
        };
        let vhost = log.read(|state| state.started.vhost.clone());
        let mut others = self.runs().into_iter().rev().filter(|other| other.id != log.id);
        match others.find(|other| other.read(|state| state.started.vhost == vhost && has_work(state))) {
            Some(other) if !log.read(has_work) => Err(Reason::NothingToUndo.because(format!(
                "run {} has nothing to undo, since it left no queue migrated; run {1} did: `quorate rollback {1}`",
                log.id, other.id
            ))),
            _ => Ok(()),
        }
    }
}
