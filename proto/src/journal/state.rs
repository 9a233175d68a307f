//! The state machine of a run. One function serves live events and replay.

use std::collections::{BTreeMap, BTreeSet};

use pbjson_types::Timestamp;

use super::pass::since_epoch;
use super::{Direction, MoveState, Pass};
use crate::temporary_queue_name;
use crate::v1::{
    Action, Command, DefaultQueueType, Entry, FenceChange, Halted, Options, RunStatus, Snapshot, Started, Step,
    Stopped, Task, Verb, entry::Event, fence_change,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunState {
    pub started: Started,
    pub started_at: Option<Timestamp>,
    /// The coordinator that last drove it.
    pub coordinator: String,
    pub passes: Vec<Pass>,
    /// The pass to make once the present one, if any, is finished.
    pub wanted: Option<Direction>,
    pub interrupted: bool,
    pub lost_nodes: BTreeSet<String>,
    pub snapshots: Vec<Snapshot>,
    pub actions: Vec<Action>,
    /// Why the present pass, or the wanted one, cannot go on.
    pub halted: Option<Halted>,
    pub stopped: Option<(Stopped, Option<Timestamp>)>,
}

impl RunState {
    pub fn replay<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut state = Self::default();
        entries.into_iter().for_each(|entry| state.apply(entry));
        state
    }

    pub fn apply(&mut self, entry: &Entry) {
        let (Some(event), at) = (&entry.event, entry.at) else { return };
        match event {
            Event::Started(started) => {
                self.started = started.clone();
                self.started_at = at;
                self.coordinator = started.coordinator.clone();
                self.wanted = Some(Direction::Forward);
                self.record("start", &started.actor, at);
            }
            Event::Leased(leased) if leased.coordinator != self.coordinator => {
                self.coordinator = leased.coordinator.clone();
                self.record("adopt", &format!("coordinator {}", leased.coordinator), at);
            }
            Event::Leased(_) => {}
            Event::Prepared(prepared) => {
                self.halted = None;
                self.passes.push(Pass::new(self.wanted.take().unwrap_or(Direction::Forward), prepared, at));
            }
            Event::Snapshot(snapshot) => {
                self.snapshots.retain(|known| (&known.node, &known.id) != (&snapshot.node, &snapshot.id));
                self.snapshots.push(snapshot.clone());
            }
            Event::Halted(halted) => self.halted = Some(halted.clone()),
            Event::Stopped(stopped) => self.stopped = Some((stopped.clone(), at)),
            Event::Command(command) => self.obey(command, at),
            Event::Limits(_) | Event::Marker(_) | Event::Planned(_) | Event::Queue(_) => {
                if let Some(pass) = self.passes.last_mut() {
                    pass.apply(event, at);
                }
            }
        }
    }

    fn obey(&mut self, command: &Command, at: Option<Timestamp>) {
        self.lost_nodes.extend(command.without_nodes.iter().cloned());
        let (verb, direction) = match command.verb() {
            Verb::Interrupt | Verb::Unspecified => {
                self.interrupted = true;
                return self.record("interrupt", &command.actor, at);
            }
            Verb::Resume => ("resume", self.direction()),
            Verb::Rollback => ("rollback", Direction::Back),
        };
        self.record(verb, &command.actor, at);
        let was_stopped = self.stopped.take().is_some();
        if was_stopped || direction != self.direction() {
            self.wanted = Some(direction);
            self.interrupted = false;
        }
        if was_stopped {
            self.halted = None;
        }
    }

    fn record(&mut self, verb: &str, actor: &str, at: Option<Timestamp>) {
        self.actions.push(Action { verb: verb.into(), actor: actor.into(), at });
    }

    pub fn id(&self) -> &str {
        &self.started.run_id
    }

    pub fn options(&self) -> Options {
        self.started.options.clone().unwrap_or_default()
    }

    pub fn direction(&self) -> Direction {
        self.wanted.or(self.passes.last().map(|pass| pass.direction)).unwrap_or(Direction::Forward)
    }

    pub fn status(&self) -> RunStatus {
        match &self.stopped {
            Some((stopped, _)) => stopped.status(),
            None if self.passes.is_empty() => RunStatus::Pending,
            None => RunStatus::InProgress,
        }
    }

    /// Whether it holds the cluster, so that no other run may start.
    pub fn is_unfinished(&self) -> bool {
        matches!(self.status(), RunStatus::Pending | RunStatus::InProgress | RunStatus::RollbackPending)
    }

    /// The pass that has yet to reopen the host or to finish a move.
    pub fn open_pass(&self) -> Option<&Pass> {
        self.passes.last().filter(|pass| pass.reopened_at.is_none() || pass.moves.iter().any(|m| m.next.is_some()))
    }

    /// Whether queues that have not started are to be left alone.
    pub fn is_winding_down(&self) -> bool {
        self.interrupted || self.halted.is_some() || self.open_pass().is_some_and(|p| p.direction != self.direction())
    }

    /// The forward moves whose queues are quorum queues now.
    pub fn migrated(&self) -> BTreeMap<&str, &MoveState> {
        let mut migrated = BTreeMap::new();
        for pass in &self.passes {
            for state in pass.moves.iter().filter(|state| state.has_moved() && !state.plan.is_rebuild()) {
                match pass.direction {
                    Direction::Forward => migrated.insert(state.plan.queue.as_str(), state),
                    Direction::Back => migrated.remove(state.plan.queue.as_str()),
                };
            }
        }
        migrated
    }

    /// Whether the last pass did all that was asked.
    pub fn has_succeeded(&self) -> bool {
        let clean = |pass: &Pass| !pass.cut_short && pass.moves.iter().all(|state| state.refused.is_none());
        self.wanted.is_none() && self.passes.last().is_some_and(clean)
    }

    /// The host's default queue type before the run, if the run may have changed it. Empty when none was set.
    pub fn replaced_default_queue_type(&self) -> Option<String> {
        let original = self.passes.first()?.work.default_queue_type.clone();
        match self.options().default_queue_type() {
            DefaultQueueType::Keep => None,
            DefaultQueueType::Unspecified if !original.is_empty() => None,
            _ => Some(original),
        }
    }

    /// The default queue type to set before the fence lifts, if any.
    pub fn default_queue_type(&self, succeeded: bool) -> Option<String> {
        let original = self.replaced_default_queue_type()?;
        let (forward, any_quorum) = (self.direction() == Direction::Forward, !self.migrated().is_empty());
        match self.options().default_queue_type() {
            DefaultQueueType::Quorum if forward && succeeded => Some("quorum".into()),
            DefaultQueueType::Classic if any_quorum || (forward && succeeded) => Some("classic".into()),
            // Old clients can redeclare a quorum queue only where the host has a default.
            _ if any_quorum && original.is_empty() => Some("classic".into()),
            _ => (!forward).then_some(original),
        }
    }

    pub fn live_nodes(&self) -> Vec<String> {
        let nodes = self.passes.last().into_iter().flat_map(|pass| &pass.nodes);
        nodes.filter(|node| !self.lost_nodes.contains(*node)).cloned().collect()
    }

    pub fn fence_change(&self, action: fence_change::Action) -> FenceChange {
        let fence = self.started.options.as_ref().map_or(0, |options| options.fence);
        FenceChange { vhost: self.started.vhost.clone(), fence, action: Some(action) }
    }

    /// The order for one step of a move in the latest pass.
    pub fn task(&self, queue: &str, step: Step) -> Option<Task> {
        let pass = self.passes.last()?;
        let state = pass.get(queue)?;
        let options = self.started.options.as_ref()?;
        let timestamp_ms = u64::try_from(since_epoch(pass.prepared_at?).as_millis()).ok()?;
        Some(Task {
            key: format!("{}.{}.{}", self.id(), self.passes.len(), state.slot),
            vhost: self.started.vhost.clone(),
            step: step.into(),
            plan: Some(state.plan.clone()),
            staging: options.staging,
            temporary_queue: temporary_queue_name(timestamp_ms, queue, state.slot),
            nodes: self.live_nodes(),
            manifest: Some(state.manifest.clone()),
            resumed: state.begun,
            restoring: state.refused.is_some(),
            disposable: state.disposable,
            live: !pass.planned || pass.reopening,
            expected: state.expected,
            expired_messages: pass.work.expired_messages.clone(),
            tolerance: options.tolerance.unwrap_or_default(),
            confirmed: state.confirmed,
            memory_budget: pass.work.memory_budget,
            breached: pass.breached,
        })
    }
}
