//! One step of one move: journal it, have an agent take it, journal what came of it.

use std::time::{Duration, Instant};

use quorate_core::journal::RunState;
use quorate_core::model::queue_event;
use quorate_engine::failpoints::crash_at;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Step, TakeStepRequest, Task};
use tonic::{Code, Status};

use super::driver::Driver;
use crate::cluster::Agent;

/// How often the count of confirms is journalled. It bounds what a broker crash can repeat.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);

impl Driver<'_> {
    pub async fn take_step(&self, queue: &str) {
        let _in_flight = self.steps_in_flight.token();
        let outcome = self.retry(&format!("queue {queue}"), || self.try_step(queue)).await;
        let step = self.pass(|pass| pass.get(queue).and_then(|state| state.next)).unwrap_or_default();
        crash_at(&failpoint(step, "after"));
        // Nothing acts on it before the next commit, which covers it.
        self.record_outcome(queue, outcome);
    }

    pub fn record_outcome(&self, queue: &str, outcome: Kind) {
        match &outcome {
            Kind::Refused(why) => tracing::warn!(run = self.log.id, queue, "putting the queue back: {why}"),
            Kind::Lost(why) => tracing::warn!(run = self.log.id, queue, "rebuilding the queue from its stage: {why}"),
            Kind::Kept(why) => tracing::error!(run = self.log.id, queue, "keeping the stage: {why}"),
            _ => {}
        }
        self.log.append(queue_event(queue, outcome));
    }

    /// What to journal for an agent's outcome. Fails if it is worth trying again.
    pub fn admit(&self, queue: &str, outcome: Kind) -> Result<Kind, Status> {
        let admitted = self.log.read(|state| {
            let moving = state.passes.last().and_then(|pass| pass.get(queue)).ok_or("the journal does not have it")?;
            moving.admit(outcome, state.halted.is_some())
        });
        admitted.map_err(Status::failed_precondition)
    }

    /// Fails if it is worth trying again.
    async fn try_step(&self, queue: &str) -> Result<Kind, Status> {
        if let Some(reason) = self.log.read(|state| reason_to_give_up(state, queue)) {
            return Ok(Kind::Refused(reason));
        }
        let task = self
            .log
            .read(|state| state.task(queue, state.passes.last()?.get(queue)?.next?, quorate_engine::clock::now()))
            .ok_or_else(|| Status::internal(format!("the journal has no next step for {queue:?}")))?;
        let step = task.step();
        if !task.resumed {
            self.log.append(queue_event(queue, Kind::Begun(step.into())));
        }
        self.commit_all().await;
        crash_at(&failpoint(step, "before"));

        let status = match self.call(queue, task).await.and_then(|outcome| self.admit(queue, outcome)) {
            Ok(outcome) => return Ok(outcome),
            Err(status) => status,
        };
        if status.code() == Code::Aborted {
            self.mend_fence(status.message()).await;
        }
        Err(Status::new(status.code(), format!("queue {queue:?}: {}", status.message())))
    }

    /// A run waits for the agent that the plan names until it is halted or interrupted, or the queue is being put
    /// back. A release stays there even then, with the ledger that gives its position.
    async fn agent_for(&self, task: &Task) -> Result<&Agent, Status> {
        let agents = &self.coordinator.cluster.agents;
        let mut nodes = nodes_for(task);
        if task.step() != Step::Release && (task.restoring || self.log.read(RunState::is_winding_down)) {
            let answering: Vec<_> = agents.journals().await.into_iter().map(|(agent, _)| agent.node()).collect();
            nodes.sort_by_key(|&node| !answering.contains(node));
        }
        agents.of_node(nodes.first().map_or("", |node| node)).await
    }

    async fn call(&self, queue: &str, task: Task) -> Result<Kind, Status> {
        let (step, agent) = (task.step(), self.agent_for(&task).await?);
        let checkpoint = |confirmed: u64| {
            if matches!(step, Step::Refill | Step::Release)
                && self.pass(|pass| pass.get(queue).is_some_and(|state| state.confirmed < confirmed))
            {
                self.log.append(queue_event(queue, Kind::Confirmed(confirmed)));
            }
        };
        let (mut progress, mut checkpointed_at) = (0, Instant::now());
        let outcome = async {
            let request = TakeStepRequest { authority: self.authority(), task: Some(task) };
            let mut replies = agent.client().take_step(request).await?.into_inner();
            while let Some(reply) = replies.message().await? {
                if let Some(outcome) = reply.event.and_then(|event| event.kind) {
                    return Ok(outcome);
                }
                if reply.progress > progress {
                    progress = reply.progress;
                    if self.log.set_progress(queue, progress) {
                        self.log.set_wait(&format!("queue {queue}"), None);
                    }
                }
                if checkpointed_at.elapsed() > CHECKPOINT_INTERVAL {
                    checkpoint(progress);
                    checkpointed_at = Instant::now();
                }
            }
            Err(Status::unavailable("the agent ended the step"))
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            checkpoint(progress);
        }
        outcome.map_err(|status| agent.blame(&status))
    }
}

fn failpoint(step: Step, side: &str) -> String {
    format!("coordinator.{step:?}.{side}").to_lowercase()
}

/// The drain runs beside the old leader and the rest beside the new one. Failing that, beside a spool copy.
fn nodes_for(task: &Task) -> Vec<&String> {
    let planned = task.plan.iter().flat_map(|plan| match task.step() {
        Step::Drain => [&plan.source_node, &plan.peer_node],
        _ => [&plan.target_node, &plan.source_node],
    });
    let keepers = task.manifest.iter().flat_map(|manifest| &manifest.segments).flat_map(|segment| &segment.nodes);
    planned.chain(keepers).chain(&task.nodes).filter(|node| task.nodes.contains(node)).collect()
}

/// Why a move that has started should put its queue back rather than go on.
fn reason_to_give_up(state: &RunState, queue: &str) -> Option<String> {
    let pass = state.passes.last()?;
    let moving = pass.get(queue).filter(|moving| moving.can_be_refused())?;
    let halted = state.halted.as_ref().map(|halted| halted.reason.clone());
    match moving.next? {
        // Clients are back, and all that is left to do is to put the stage into its queue.
        _ if pass.reopening && pass.planned => None,
        _ if pass.direction != state.direction() => Some("the run is being rolled back".into()),
        _ if pass.reopening && !pass.planned => halted.or(Some("the run was interrupted".into())),
        // An interrupt lets a drain finish, but not fail again and again.
        Step::Drain => halted.or((state.interrupted && moving.begun).then(|| "the run was interrupted".into())),
        Step::Swap => halted.filter(|_| pass.breached),
        _ => None,
    }
}
