//! One step of one move: journal it, have an agent take it, journal what came of it.

use std::time::{Duration, Instant};

use quorate_proto::failpoints::crash_at;
use quorate_proto::journal::RunState;
use quorate_proto::v1::{Step, StepOutcome, TakeStepRequest, Task, entry::Event, move_event::Kind};
use tonic::{Code, Status};

use super::driver::Driver;
use crate::cluster::Agent;

/// How often a release's progress is journalled. It bounds what a broker crash can repeat.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);

impl Driver<'_> {
    pub async fn take_step(&self, queue: &str) {
        let _in_flight = self.steps_in_flight.token();
        let outcome = self.retry(&format!("queue {queue}"), || self.try_step(queue)).await;
        let step = self.pass(|pass| pass.get(queue).and_then(|state| state.next)).unwrap_or_default();
        crash_at(&failpoint(step, "after"));
        if let Kind::Refused(why) = &outcome {
            tracing::warn!(run = self.log.id, queue, "putting the queue back: {why}");
        }
        // Nothing acts on it before the next commit, which covers it.
        self.log.append(Event::of_queue(queue, outcome));
        self.log.set_progress(queue, None);
    }

    /// Fails if it is worth trying again.
    async fn try_step(&self, queue: &str) -> Result<Kind, Status> {
        if let Some(reason) = self.log.read(|state| reason_to_give_up(state, queue)) {
            return Ok(Kind::Refused(reason));
        }
        let (task, can_be_refused) = self
            .log
            .read(|state| {
                let moving = state.passes.last()?.get(queue)?;
                Some((state.task(queue, moving.next?)?, moving.can_be_refused()))
            })
            .ok_or_else(|| Status::internal(format!("the journal has no next step for {queue:?}")))?;
        let step = task.step();
        if !task.resumed {
            self.log.append(Event::of_queue(queue, Kind::Begun(step.into())));
        }
        self.commit_all().await;
        crash_at(&failpoint(step, "before"));

        match self.call(queue, task).await {
            Ok(outcome) => Ok(Kind::Done(outcome)),
            Err(status) => match status.code() {
                Code::FailedPrecondition if can_be_refused => Ok(Kind::Refused(status.message().into())),
                Code::OutOfRange if step <= Step::Refill => Ok(Kind::Stale(status.message().into())),
                code => {
                    if code == Code::Aborted {
                        self.mend_fence(status.message()).await;
                    }
                    Err(Status::new(code, format!("queue {queue:?}: {}", status.message())))
                }
            },
        }
    }

    /// A run waits for the agent that the plan names until it is halted. A release stays there even then, with the
    /// ledger that gives its position.
    async fn agent_for(&self, task: &Task) -> Result<&Agent, Status> {
        let agents = &self.coordinator.cluster.agents;
        let mut nodes = nodes_for(task);
        if task.step() != Step::Release && self.log.read(|state| state.halted.is_some()) {
            let answering: Vec<_> = agents.journals().await.into_iter().map(|(agent, _)| agent.node()).collect();
            nodes.sort_by_key(|&node| !answering.contains(node));
        }
        agents.of_node(nodes.first().map_or("", |node| node)).await
    }

    async fn call(&self, queue: &str, task: Task) -> Result<StepOutcome, Status> {
        let (step, agent) = (task.step(), self.agent_for(&task).await?);
        let checkpoint = |confirmed: u64| {
            if step == Step::Release
                && self.pass(|pass| pass.get(queue).is_some_and(|state| state.confirmed < confirmed))
            {
                self.log.append(Event::of_queue(queue, Kind::Confirmed(confirmed)));
            }
        };
        let (mut progress, mut checkpointed_at) = (0, Instant::now());
        let outcome = async {
            let request = TakeStepRequest { authority: self.authority(), task: Some(task) };
            let mut replies = agent.client().take_step(request).await?.into_inner();
            while let Some(reply) = replies.message().await? {
                if let Some(outcome) = reply.outcome {
                    return Ok(outcome);
                }
                if reply.progress > progress {
                    progress = reply.progress;
                    self.log.set_progress(queue, Some(progress));
                    self.log.set_wait(&format!("queue {queue}"), None);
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
        _ if pass.direction != state.direction() => Some("the run is being rolled back".into()),
        _ if pass.reopening && !pass.planned => halted.or(Some("the run was interrupted".into())),
        Step::Drain => halted,
        Step::Swap => halted.filter(|_| pass.breached),
        _ => None,
    }
}
