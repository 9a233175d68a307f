//! The last resort: finishing a run from one agent's own journal, with no coordinator.

use anyhow::{Context, Result, ensure};
use quorate_proto::journal::{MoveState, RunState, Store};
use quorate_proto::v1::{
    Entry, Marker, RunStatus, Step, StepOutcome, Stopped, entry::Event, fence_change::Action, move_event::Kind,
};
use tokio::sync::watch;

use crate::fault::Fault;
use crate::mover::Mover;
use crate::stage::Spools;

/// Far enough that no coordinator takes a lease of the same number without having seen this journal.
const EPOCH_LEAP: u64 = 1_000_000;

pub struct Rescue {
    store: Store,
    state: RunState,
    length: u64,
    /// Later than the coordinator's, so that one that comes back takes this journal over its own.
    epoch: u64,
}

impl Rescue {
    /// Opens the run that is unfinished, or else the latest.
    pub async fn open(store: Store) -> Result<Self> {
        let mut found = None;
        for head in store.heads().await?.into_iter().rev() {
            let state = RunState::replay(&store.read(&head.run_id).await?);
            if found.is_none() || state.is_unfinished() {
                found = Some(Self { store: store.clone(), state, length: head.length, epoch: head.epoch + EPOCH_LEAP });
            }
        }
        found.context("this agent remembers no run: check --state-dir")
    }

    pub fn show(&self, spools: &Spools) -> String {
        let state = &self.state;
        let mut lines =
            vec![format!("run {} on virtual host {:?}: {:?}", state.id(), state.started.vhost, state.status())];
        if let Some(pass) = state.passes.last() {
            lines.push(format!("fence: {}", if pass.is_fenced() { "up" } else { "down" }));
            lines.extend(pass.moves.iter().map(|queue| {
                let standing = match queue.next {
                    Some(step) if !queue.is_whole() => format!("needs a refill; its next step is {step:?}"),
                    _ if queue.has_moved() => "moved".into(),
                    _ => "whole, not moved".into(),
                };
                let copy = if self.has_spool(queue, spools) { "; this agent has a spool" } else { "" };
                format!("queue {:?}: {standing}{copy}", queue.plan.queue)
            }));
        }
        lines.join("\n")
    }

    fn has_spool(&self, queue: &MoveState, spools: &Spools) -> bool {
        self.state.task(&queue.plan.queue, Step::Clean).is_some_and(|task| spools.holds(&task.key))
    }

    /// Takes one queue through its remaining steps.
    pub async fn refill(&mut self, queue: &str, mover: &Mover) -> Result<String> {
        let node = mover.probe.node().await?;
        loop {
            let state = self.state.passes.last().and_then(|pass| pass.get(queue));
            let state = state.with_context(|| format!("run {} has no queue {queue:?}", self.state.id()))?;
            let Some(step) = state.next.filter(|_| state.started_at.is_some()) else {
                return Ok(format!("queue {queue:?} is whole; {} messages were refilled", state.confirmed));
            };
            let mut task = self.state.task(queue, step).context("the journal is incomplete")?;
            // Without this agent's copy, an empty scan would pass for a drain that never began.
            let elsewhere = state.plan.messages > 0 && !mover.spools.holds(&task.key) && !state.is_whole();
            ensure!(
                !elsewhere || task.staging() == quorate_proto::v1::Staging::Queue,
                "this agent has no spool of {queue:?}: run this on {} or {}",
                state.plan.source_node,
                state.plan.peer_node
            );
            if step <= Step::Swap && !task.disposable {
                let seen = mover.probe.observe(&task.vhost, queue).await?;
                let source = state.plan.source.as_ref().map(|source| &source.r#type);
                let refilled = seen.depth()?.is_some_and(|depth| depth.messages() > 0)
                    && seen.queue.as_ref().map(|queue| &queue.r#type) != source;
                ensure!(!refilled, "another agent has begun to refill {queue:?}: run this there");
            }
            // This journal may lack its last entries, so every step looks for itself how far it got.
            (task.nodes, task.resumed) = (vec![node.clone()], true);
            let event = match mover.take_step(&task, &watch::Sender::new(0)).await {
                Ok(outcome) => Kind::Done(outcome),
                Err(Fault::Stale(why)) => Kind::Stale(why),
                Err(Fault::Refused(why)) if state.can_be_refused() => Kind::Refused(why),
                Err(fault) => return Err(fault.into()),
            };
            self.append([Event::of_queue(queue, event)]).await?;
        }
    }

    /// Lifts the fence and ends the run.
    pub async fn reopen(&mut self, mover: &Mover, force: bool) -> Result<String> {
        let Some(pass) = self.state.open_pass() else { return Ok("the virtual host is open".into()) };
        let staged: Vec<_> =
            pass.moves.iter().filter(|queue| !queue.is_whole()).map(|queue| &queue.plan.queue).collect();
        ensure!(
            staged.is_empty() || force,
            "{staged:?} may still be staged: refill them, or give --force if other agents have"
        );
        // The spools go with the run, so a mistaken --force must not get past this.
        for queue in staged.iter().filter(|queue| pass.get(queue).is_some_and(|state| state.plan.messages > 0)) {
            let depth = mover.probe.observe(&self.state.started.vhost, queue).await?.depth()?;
            ensure!(depth.is_some_and(|depth| depth.messages() > 0), "{queue:?} is missing or empty: refill it first");
        }
        let mut events = vec![Event::Marker(Marker::Reopening.into())];
        for queue in pass.moves.iter().filter(|queue| queue.next.is_some()).map(|queue| &queue.plan.queue) {
            let ended = Kind::Done(StepOutcome { step: Step::Clean.into(), ..StepOutcome::default() });
            events.extend(
                [Kind::Skipped("the run was ended by hand".into()), ended].map(|kind| Event::of_queue(queue, kind)),
            );
        }
        let lift = self.state.fence_change(Action::Lift(pass.limits));
        self.append(events).await?;
        if let Some(name) = self.state.default_queue_type(false) {
            mover.probe.change_fence(&self.state.fence_change(Action::DefaultQueueType(name))).await?;
        }
        mover.probe.change_fence(&lift).await?;
        let stopped = Stopped { status: RunStatus::Failed.into(), error: "it was ended by hand, on an agent".into() };
        self.append([Event::Marker(Marker::Reopened.into()), Event::Stopped(stopped)]).await?;
        mover.forget_run(self.state.id()).await?;
        Ok(format!("virtual host {:?} is open", self.state.started.vhost))
    }

    async fn append(&mut self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let entries: Vec<_> = events.into_iter().map(|event| Entry::now(self.epoch, event)).collect();
        entries.iter().for_each(|entry| self.state.apply(entry));
        let position = self.length;
        self.length += entries.len() as u64;
        Ok(self.store.write(self.state.id(), position, entries).await?)
    }
}
