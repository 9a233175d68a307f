//! The state of one pass: its fence, its plan and its moves.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use pbjson_types::Timestamp;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Depth, Finding, Limits, Marker, Prepared, Work};

use super::MoveState;
use crate::model::since_1970;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Back,
}

/// One stay behind the fence.
#[derive(Clone, Debug, PartialEq)]
pub struct Pass {
    pub direction: Direction,
    pub prepared_at: Option<Timestamp>,
    pub limits: Limits,
    pub nodes: Vec<String>,
    pub warnings: Vec<Finding>,
    pub skipped_backlogs: BTreeMap<String, Depth>,
    /// The latest plan, less its moves.
    pub work: Work,
    /// In the order of work.
    pub moves: Vec<MoveState>,
    positions: HashMap<String, usize>,
    pub fenced_at: Option<Timestamp>,
    /// Whether the plan was made behind the fence, with every client closed.
    pub planned: bool,
    /// Whether a queue was left alone because of an interrupt, a halt or the limit on the outage.
    pub cut_short: bool,
    pub snapshots_taken: bool,
    pub breached: bool,
    pub reopening: bool,
    pub reopened_at: Option<Timestamp>,
}

impl Pass {
    pub(super) fn new(direction: Direction, prepared: &Prepared, at: Option<Timestamp>) -> Self {
        let mut pass = Self {
            direction,
            prepared_at: at,
            limits: prepared.limits.unwrap_or_default(),
            nodes: prepared.nodes.clone(),
            warnings: prepared.warnings.clone(),
            skipped_backlogs: prepared.skipped_backlogs.clone(),
            work: Work::default(),
            moves: Vec::new(),
            positions: HashMap::new(),
            fenced_at: None,
            planned: false,
            cut_short: false,
            snapshots_taken: false,
            breached: false,
            reopening: false,
            reopened_at: None,
        };
        pass.take_plan(prepared.work.clone().unwrap_or_default(), at);
        pass
    }

    pub(super) fn apply(&mut self, event: &Event, at: Option<Timestamp>) {
        match event {
            Event::Marker(marker) => match Marker::try_from(*marker).unwrap_or_default() {
                Marker::Fencing => self.fenced_at = at,
                Marker::Reopening => self.reopening = true,
                Marker::Reopened => self.reopened_at = at,
                Marker::Breached => self.breached = true,
                Marker::SnapshotsTaken => self.snapshots_taken = true,
                Marker::Unspecified => {}
            },
            Event::Limits(limits) => self.limits = *limits,
            Event::Planned(work) => {
                self.planned = true;
                self.take_plan(work.clone(), at);
            }
            Event::Queue(event) => {
                if let (Some(&position), Some(kind)) = (self.positions.get(&event.queue), &event.kind) {
                    self.moves[position].apply(kind, at);
                    self.cut_short |= matches!(kind, Kind::Skipped(_));
                }
            }
            _ => {}
        }
    }

    fn take_plan(&mut self, mut work: Work, at: Option<Timestamp>) {
        let mut slots = self.moves.len() as u32..;
        let mut earlier: BTreeMap<_, _> = self.moves.drain(..).map(|state| (state.plan.queue.clone(), state)).collect();
        for plan in std::mem::take(&mut work.moves) {
            self.moves.push(match earlier.remove(&plan.queue) {
                Some(mut state) => {
                    state.replan(plan);
                    state
                }
                None => MoveState::new(plan, slots.next().unwrap_or_default()),
            });
        }
        for (queue, mut dropped) in earlier {
            let reason = work.skipped.remove(&queue).unwrap_or_else(|| "it changed before the fence".into());
            match dropped.started_at {
                None => dropped.apply(&Kind::Skipped(reason), at),
                Some(_) if dropped.can_be_refused() => dropped.apply(&Kind::Refused(reason), at),
                Some(_) => {}
            }
            self.moves.push(dropped);
        }
        work.skipped.append(&mut self.work.skipped);
        self.work = work;
        self.positions = self.moves.iter().enumerate().map(|(at, state)| (state.plan.queue.clone(), at)).collect();
    }

    pub fn get(&self, queue: &str) -> Option<&MoveState> {
        self.moves.get(*self.positions.get(queue)?)
    }

    pub fn is_fenced(&self) -> bool {
        self.fenced_at.is_some() && self.reopened_at.is_none()
    }

    pub fn outage(&self, now: Timestamp) -> Duration {
        let until = since_1970(self.reopened_at.unwrap_or(now));
        self.fenced_at.map_or(Duration::ZERO, |from| until.saturating_sub(since_1970(from)))
    }
}
