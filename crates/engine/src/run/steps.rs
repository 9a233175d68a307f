//! One step of one move: journal it, have an executor take it, journal what came of it.

use std::time::Duration;

use quorate_core::decide::reason_to_give_up;
use quorate_core::journal::RunState;
use quorate_core::model::queue_event;
use quorate_core::task::{Clients, Task};
use quorate_core::{Fault, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Authority, Step};
use tokio::sync::watch;
use tokio::time::Instant;

use super::context::Run;
use super::log::RunLog;
use super::{entry, fence};
use crate::cluster::Agent;
use crate::executor::Executor;
use crate::failpoints::crash_at;

/// How often the count of confirms is journalled. It bounds what a broker crash can repeat.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);

/// Tries the move's next step until something comes of it.
pub(super) async fn take(run: &Run<'_>, queue: &str, step: Step) {
    let _in_flight = run.journal.steps_in_flight.token();
    let attempt = || async { try_step(run, queue, step).await.map_err(|fault| format!("queue {queue:?}: {fault}")) };
    let outcome = run.log.retry(&waiter(queue), attempt).await;
    crash_at(&failpoint(step, "after"));
    // Nothing acts on it before the next commit, which covers it.
    record(run.log, queue, outcome);
}

async fn try_step(run: &Run<'_>, queue: &str, step: Step) -> Result<Kind> {
    let at_work = run.at_work.read().await;
    if let Some(reason) = run.log.read(|state| reason_to_give_up(state, queue)) {
        return Ok(Kind::Refused(reason));
    }
    let task = task(run.log, queue, step)?;
    let trust = (task.clients == Clients::KeptOut).then(|| run.trusting_the_fence.token());
    begin(run.log, queue, step);
    run.journal.commit_all().await;
    crash_at(&failpoint(step, "before"));

    let agent = agent_for(run, &task).await?;
    let outcome = call(run.log, &*agent.executor, run.authority, &task).await.map_err(|fault| agent.blame(fault));
    drop((trust, at_work));
    if outcome == Err(Fault::ShutOut) {
        entry::let_in(run, agent).await;
    }
    if outcome == Err(Fault::Unfenced) {
        fence::mend(run).await;
    }
    admit(run.log, queue, outcome?)
}

pub fn task(log: &RunLog, queue: &str, step: Step) -> Result<Task> {
    log.read(|state| state.task(queue, step, log.now())).ok_or_else(|| unknown(log, queue))
}

pub fn unknown(log: &RunLog, queue: &str) -> Fault {
    Fault::Refused(format!("run {} has no queue {queue:?}", log.id))
}

/// Journals that the step is being tried, unless the journal says so already.
pub fn begin(log: &RunLog, queue: &str, step: Step) {
    if log.read(|state| state.moving(queue).is_some_and(|moving| !moving.begun)) {
        log.append(queue_event(queue, Kind::Begun(step.into())));
    }
}

/// What to journal for an executor's outcome. Fails if it is worth trying again.
pub fn admit(log: &RunLog, queue: &str, outcome: Kind) -> Result<Kind> {
    log.read(|state| {
        let moving = state.moving(queue).ok_or_else(|| unknown(log, queue))?;
        moving.admit(outcome, state.halted.is_some()).map_err(Fault::Refused)
    })
}

pub fn record(log: &RunLog, queue: &str, outcome: Kind) {
    match &outcome {
        Kind::Refused(why) => tracing::warn!(run = log.id, queue, "putting the queue back: {why}"),
        Kind::Lost(why) => tracing::warn!(run = log.id, queue, "rebuilding the queue from its stage: {why}"),
        Kind::Kept(why) => tracing::error!(run = log.id, queue, "keeping the stage: {why}"),
        _ => {}
    }
    log.append(queue_event(queue, outcome));
}

/// A run waits for the agent that the plan names until it is halted or interrupted, or the queue is being put back. A
/// release stays there even then, with the ledger that gives its position. So does any step where the fence is shared,
/// since no agent can then end another's channels.
async fn agent_for<'a>(run: &Run<'a>, task: &Task) -> Result<&'a Agent> {
    let mut nodes = task.preferred_nodes();
    let may_move = task.step != Step::Release && !entry::is_shared(run);
    if may_move && (task.is_restoring() || run.log.read(RunState::is_winding_down)) {
        let answering: Vec<_> = run.agents.journals().await.into_iter().map(|(agent, _)| agent.node()).collect();
        nodes.sort_by_key(|&node| !answering.contains(node));
    }
    run.agents.of_node(nodes.first().ok_or_else(|| Fault::unavailable("no node is left"))?).await
}

/// One try, whose progress is shown and whose confirms are journalled as it goes.
pub async fn call(log: &RunLog, executor: &dyn Executor, authority: &Authority, task: &Task) -> Result<Kind> {
    let queue = &task.plan.queue;
    let (progress, mut watched) = watch::channel(0);
    let show = |count: u64| {
        if count > 0 && log.set_progress(queue, count) {
            log.set_wait(&waiter(queue), None);
        }
    };
    let checkpoint = |confirmed: u64| {
        if matches!(task.step, Step::Refill | Step::Release)
            && log.read(|state| state.moving(queue).is_some_and(|moving| moving.confirmed < confirmed))
        {
            begin(log, queue, task.step);
            log.append(queue_event(queue, Kind::Confirmed(confirmed)));
        }
    };
    let mut step = executor.take_step(authority, task, &progress);
    let mut checkpointed_at = Instant::now();
    let outcome = loop {
        tokio::select! {
            biased;
            outcome = &mut step => break outcome,
            _ = watched.changed() => {}
        }
        let count = *watched.borrow_and_update();
        show(count);
        if checkpointed_at.elapsed() > CHECKPOINT_INTERVAL {
            checkpoint(count);
            checkpointed_at = Instant::now();
        }
    };
    if outcome.is_err() {
        let count = *watched.borrow();
        show(count);
        checkpoint(count);
    }
    outcome
}

fn waiter(queue: &str) -> String {
    format!("queue {queue}")
}

fn failpoint(step: Step, side: &str) -> String {
    format!("coordinator.{step:?}.{side}").to_lowercase()
}
