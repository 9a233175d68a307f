//! The last resort: finishing a run from one agent's own journal, with no coordinator.

use anyhow::{Context, Result, anyhow, bail, ensure};
use quorate_core::journal::{MoveState, RunState};
use quorate_core::model;
use quorate_core::model::queue_event;
use quorate_engine::clock;
use quorate_engine::store::Store;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Marker, RunStatus, Staging, Step, StepOutcome, Stopped, Task};
use tokio::sync::watch;

use crate::mover::{Mover, Standing};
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
                    Some(_) if queue.started_at.is_none() => "not begun, as far as this agent has heard".into(),
                    _ if queue.has_moved() => "moved".into(),
                    _ => queue.failure().map_or("not moved".into(), |why| format!("not moved: {why}")),
                };
                let copy = if self.has_spool(queue, spools) { "; this agent has a spool" } else { "" };
                format!("queue {:?}: {standing}{copy}", queue.plan.queue)
            }));
        }
        lines.join("\n")
    }

    fn has_spool(&self, queue: &MoveState, spools: &Spools) -> bool {
        self.task(&queue.plan.queue, Step::Clean).is_ok_and(|task| spools.holds(&task.key))
    }

    fn task(&self, queue: &str, step: Step) -> Result<Task> {
        let task = self.state.task(queue, step, quorate_engine::clock::now());
        task.with_context(|| format!("run {} has no queue {queue:?}", self.state.id()))
    }

    fn moving(&self, queue: &str) -> Result<&MoveState> {
        let state = self.state.passes.last().and_then(|pass| pass.get(queue));
        state.with_context(|| format!("run {} has no queue {queue:?}", self.state.id()))
    }

    /// Takes one queue through its remaining steps. Its stage stays until the virtual host is reopened.
    pub async fn refill(&mut self, queue: &str, mover: &Mover) -> Result<String> {
        if self.moving(queue)?.started_at.is_none()
            && let Standing::Untouched = mover.standing(&self.task(queue, Step::Clean)?).await?
        {
            return Ok(format!("queue {queue:?} is whole, and has not been moved"));
        }
        let (node, mut position_agreed) = (mover.probe.node().await?, false);
        loop {
            let state = self.moving(queue)?;
            let Some(step) = state.next.filter(|&step| step != Step::Clean) else {
                ensure!(state.is_whole(), "the stage of {queue:?} is kept: `quorate resume` puts it back");
                match self.audit(queue, mover).await? {
                    true => {
                        return Ok(format!(
                            "queue {queue:?} is whole; {} messages were refilled",
                            self.moving(queue)?.confirmed
                        ));
                    }
                    false => continue,
                }
            };
            let mut task = self.task(queue, step)?;
            let keepers = format!("run this on {} or {}", state.plan.source_node, state.plan.peer_node);
            // Without this agent's copy, an empty scan would pass for a drain that never began.
            let is_here = state.plan.messages == 0 || mover.spools.holds(&task.key) || task.staging() == Staging::Queue;
            ensure!(is_here, "this agent has no spool of {queue:?}: {keepers}");
            // This journal may lack its last entries, so every step looks for itself how far it got.
            (task.nodes, task.resumed, task.position_known) = (vec![node.clone()], true, position_agreed);
            let event = match mover.take_step(&task, &watch::Sender::new(0)).await?.kind.context("no outcome")? {
                // The rest of its stage may be on another agent, so what is here is not put back as if it were all.
                Kind::Refused(why) if step == Step::Drain => {
                    bail!("cannot drain {queue:?} here, since {why}; {keepers}")
                }
                event => state.admit(event, false).map_err(|why| anyhow!(why))?,
            };
            position_agreed = matches!(event, Kind::Repeating(_));
            self.append([Kind::Begun(step.into()), event].map(|kind| queue_event(queue, kind))).await?;
        }
    }

    /// False if the queue has to be rebuilt.
    async fn audit(&mut self, queue: &str, mover: &Mover) -> Result<bool> {
        let task = self.task(queue, Step::Clean)?;
        if self.moving(queue)?.is_auditable() && !task.live {
            let event = mover.audit(&[task], true).await?.pop().and_then(|event| event.kind).context("no outcome")?;
            let event = self.moving(queue)?.admit(event, false).map_err(|why| anyhow!(why))?;
            self.append([queue_event(queue, event)]).await?;
        }
        Ok(self.moving(queue)?.is_whole())
    }

    /// Lifts the fence and ends the run. This journal may be out of date, so only the broker can show a queue whole.
    pub async fn reopen(&mut self, mover: &Mover, force: bool) -> Result<String> {
        let Some(pass) = self.state.open_pass().cloned() else { return Ok("the virtual host is open".into()) };
        let mut standings = Vec::new();
        for state in pass.moves.iter().filter(|state| state.next.is_some() || state.is_auditable()) {
            let queue = &state.plan.queue;
            if pass.reopening && state.started_at.is_some() && state.is_whole() {
                standings.push((state, None));
                continue;
            }
            let unsure = |why: &str| {
                format!("{queue:?} may still be staged, since {why}: refill it, or give --force if another agent has")
            };
            ensure!(force || state.is_whole(), unsure("this agent has not seen its refill end"));
            let standing = mover.standing(&self.task(queue, Step::Clean)?).await?;
            match &standing {
                Standing::Short(why) => bail!(
                    "{queue:?} is not whole, since {why}: refill it first, on {} or {}",
                    state.plan.source_node,
                    state.plan.peer_node
                ),
                Standing::Doubtful(why) => ensure!(force, unsure(why)),
                Standing::Untouched | Standing::Moved(_) => {}
            }
            standings.push((state, Some(standing)));
        }

        // Of two agents' journals, the one that let clients in must win.
        self.epoch += EPOCH_LEAP;
        for (state, standing) in standings {
            match standing {
                Some(standing) => self.end(state, standing, mover).await?,
                // It was audited before clients were let in, so its last step is as usual.
                None => {
                    let task = Task { nodes: Vec::new(), ..self.task(&state.plan.queue, Step::Clean)? };
                    self.append([Event::Queue(mover.take_step(&task, &watch::Sender::new(0)).await?)]).await?;
                }
            }
        }
        self.append([Event::Marker(Marker::Reopening.into())]).await?;
        if let Some(name) = self.state.default_queue_type(false) {
            mover.probe.change_fence(&self.state.fence_change(Action::DefaultQueueType(name))).await?;
        }
        mover.probe.change_fence(&self.state.fence_change(Action::Lift(pass.limits))).await?;
        let stopped = Stopped { status: RunStatus::Failed.into(), error: "it was ended by hand, on an agent".into() };
        self.append([Event::Marker(Marker::Reopened.into()), Event::Stopped(stopped)]).await?;
        let kept = self.state.kept_stages().into_iter().map(|stage| {
            format!("\nthe stage of {:?} is kept, since {}: `quorate resume` puts it back", stage.queue, stage.reason)
        });
        Ok(format!("virtual host {:?} is open{}", self.state.started.vhost, kept.collect::<String>()))
    }

    async fn end(&mut self, state: &MoveState, standing: Standing, mover: &Mover) -> Result<()> {
        const BY_HAND: &str = "the run was ended by hand";
        let queue = &state.plan.queue;
        let (begun, step) = (Kind::Begun(Step::Clean.into()), Step::Clean.into());
        let events = match standing {
            Standing::Untouched if state.started_at.is_none() => vec![Kind::Skipped(BY_HAND.into())],
            Standing::Untouched => {
                vec![Kind::Refused(BY_HAND.into()), Kind::Done(StepOutcome { step, ..StepOutcome::default() })]
            }
            Standing::Moved(outcome) => vec![begun, Kind::Done(StepOutcome { step, ..outcome })],
            Standing::Doubtful(why) | Standing::Short(why) => vec![begun, Kind::Kept(why)],
        };
        self.append(events.into_iter().map(|kind| queue_event(queue, kind))).await?;
        if self.moving(queue)?.is_whole() {
            let task = Task { discarding: true, nodes: Vec::new(), ..self.task(queue, Step::Clean)? };
            mover.take_step(&task, &watch::Sender::new(0)).await?;
        }
        Ok(())
    }

    async fn append(&mut self, events: impl IntoIterator<Item = Event>) -> Result<()> {
        let entries: Vec<_> = events.into_iter().map(|event| model::entry(self.epoch, clock::now(), event)).collect();
        entries.iter().for_each(|entry| self.state.apply(entry));
        let position = self.length;
        self.length += entries.len() as u64;
        Ok(self.store.write(self.state.id(), position, entries).await?)
    }
}
