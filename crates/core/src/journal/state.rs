//! The state machine of a run. One function serves live events and replay.

use std::collections::{BTreeMap, BTreeSet};

use pbjson_types::Timestamp;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{
    Action, Command, DefaultQueueType, Entry, FenceChange, Halted, KeptStage, Options, RunStatus, Snapshot, Started,
    Stopped, Verb, fence_change,
};

use super::{Direction, Fate, MoveState, Pass};
use crate::model::{Backlog, MoveRules};
use crate::planner::is_accepted_once;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunState {
    /// Less its options.
    pub started: Started,
    /// With the findings that have been accepted since.
    pub options: Options,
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
    /// When the migration last stopped, which a rollback does not change.
    pub migration_stopped_at: Option<Timestamp>,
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
                self.options = self.started.options.take().unwrap_or_default();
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
            Event::Stopped(stopped) => {
                self.stopped = Some((stopped.clone(), at));
                if self.direction() == Direction::Forward {
                    self.migration_stopped_at = at;
                }
            }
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
        if command.verb() == Verb::Rollback && self.direction() == Direction::Forward {
            self.options.accept.retain(|code| !is_accepted_once(code));
        }
        self.options.accept.extend(command.accept.iter().cloned());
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
            let moves = self.passes.last_mut().into_iter().flat_map(|pass| &mut pass.moves);
            for state in moves {
                let is_spared = command.spare_untried && state.next.is_some() && !state.begun;
                if command.discard_stages && !is_spared { state.discard() } else { state.revive() }
            }
        }
    }

    fn record(&mut self, verb: &str, actor: &str, at: Option<Timestamp>) {
        self.actions.push(Action { verb: verb.into(), actor: actor.into(), at });
    }

    pub fn id(&self) -> &str {
        &self.started.run_id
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

    /// The moves that went wrong, each with the reason: the last pass's, and those that no later pass would take again.
    pub fn failures(&self) -> impl Iterator<Item = (&MoveState, String)> {
        self.passes.iter().rev().enumerate().flat_map(move |(age, pass)| {
            let counts = move |it: &&MoveState| age == 0 || (pass.direction == self.direction() && it.has_moved());
            pass.moves.iter().filter(counts).filter_map(|state| Some((state, state.failure()?)))
        })
    }

    /// Whether all that was asked is done, and was found so.
    pub fn has_succeeded(&self) -> bool {
        self.wanted.is_none()
            && self.passes.last().is_some_and(|pass| !pass.cut_short)
            && self.failures().next().is_none()
    }

    /// No pass begins while there is one, so they are all of the last.
    pub fn kept_stages(&self) -> Vec<KeptStage> {
        let kept = |state: &MoveState| match &state.fate {
            Some(Fate::Kept(reason)) => Some(KeptStage {
                queue: state.plan.queue.clone(),
                key: self.key(state),
                messages: Some(state.manifest.messages()).filter(|&messages| messages > 0),
                reason: reason.clone(),
            }),
            _ => None,
        };
        self.passes.last().into_iter().flat_map(|pass| &pass.moves).filter_map(kept).collect()
    }

    /// The keys of the stages that nothing may sweep away.
    pub fn keys_to_keep(&self) -> Vec<String> {
        let moves = self.passes.last().into_iter().flat_map(|pass| &pass.moves);
        let is_held = |state: &&MoveState| state.next.is_some() || !state.is_whole();
        moves.filter(is_held).map(|state| self.key(state)).collect()
    }

    /// Names a move of the latest pass in files, labels and exchanges.
    pub fn key(&self, state: &MoveState) -> String {
        format!("{}.{}.{}", self.id(), self.passes.len(), state.slot)
    }

    /// The host's default queue type before the run, if the run may have changed it. Empty when none was set.
    pub fn replaced_default_queue_type(&self) -> Option<String> {
        let original = self.passes.first()?.work.default_queue_type.clone();
        match self.options.default_queue_type() {
            DefaultQueueType::Keep => None,
            DefaultQueueType::Unspecified if !original.is_empty() => None,
            _ => Some(original),
        }
    }

    /// The default queue type to set before the fence lifts, if any.
    pub fn default_queue_type(&self, succeeded: bool) -> Option<String> {
        let original = self.replaced_default_queue_type()?;
        let (forward, any_quorum) = (self.direction() == Direction::Forward, !self.migrated().is_empty());
        match self.options.default_queue_type() {
            DefaultQueueType::Quorum if forward && succeeded => Some("quorum".into()),
            DefaultQueueType::Classic if any_quorum || (forward && succeeded) => Some("classic".into()),
            // Old clients can redeclare a quorum queue only where the host has a default.
            _ if any_quorum && original.is_empty() => Some("classic".into()),
            _ => (!forward).then_some(original),
        }
    }

    /// In the latest pass.
    pub fn moving(&self, queue: &str) -> Option<&MoveState> {
        self.passes.last()?.get(queue)
    }

    pub fn live_nodes(&self) -> Vec<String> {
        let nodes = self.passes.last().into_iter().flat_map(|pass| &pass.nodes);
        nodes.filter(|node| !self.lost_nodes.contains(*node)).cloned().collect()
    }

    pub fn fence_change(&self, action: fence_change::Action) -> FenceChange {
        FenceChange { vhost: self.started.vhost.clone(), fence: self.options.fence, action: Some(action) }
    }
}
