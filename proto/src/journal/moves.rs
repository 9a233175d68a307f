//! The state machine of one move.

use pbjson_types::Timestamp;

use crate::v1::{Manifest, Move, Step, StepOutcome, move_event::Kind};

#[derive(Clone, Debug, PartialEq)]
pub struct MoveState {
    pub plan: Move,
    /// Its place among the pass's moves, which a new plan does not change.
    pub slot: u32,
    /// None once it has ended.
    pub next: Option<Step>,
    /// Whether `next` has been tried.
    pub begun: bool,
    pub manifest: Manifest,
    /// What the stage must hold after the drain, but for messages that expire.
    pub expected: u64,
    pub expired: u64,
    pub confirmed: u64,
    pub possibly_repeated: u64,
    /// Why the queue keeps, or gets back, its old declaration.
    pub refused: Option<String>,
    pub skipped: Option<String>,
    /// True when a refused refill left copies of staged messages in the queue.
    pub disposable: bool,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
}

impl MoveState {
    pub(super) fn new(plan: Move, slot: u32) -> Self {
        // The swap proves that a queue is still empty, so an empty one needs no drain.
        let first = if plan.messages == 0 && plan.group == 0 { Step::Swap } else { Step::Drain };
        Self {
            expected: plan.messages,
            plan,
            slot,
            next: Some(first),
            begun: false,
            manifest: Manifest::default(),
            expired: 0,
            confirmed: 0,
            possibly_repeated: 0,
            refused: None,
            skipped: None,
            disposable: false,
            started_at: None,
            completed_at: None,
        }
    }

    /// Takes the plan made behind the fence, keeping what was drained before it.
    pub(super) fn replan(&mut self, mut plan: Move) {
        if self.started_at.is_none() {
            *self = Self::new(plan, self.slot);
        } else if self.next.is_some() {
            self.expected = self.manifest.messages() + plan.messages;
            plan.messages = self.expected;
            plan.bytes += self.manifest.bytes;
            plan.browsable = false;
            self.plan = plan;
            if self.next != Some(Step::Drain) {
                self.go_to(Step::Drain);
            }
        }
    }

    pub(super) fn apply(&mut self, event: &Kind, at: Option<Timestamp>) {
        let Some(step) = self.next else { return };
        match event {
            Kind::Begun(_) => {
                self.begun = true;
                self.started_at = self.started_at.or(at);
            }
            Kind::Done(outcome) => self.finish(outcome),
            Kind::Stale(_) => self.go_to(Step::Drain),
            Kind::Refused(reason) => self.refuse(step, reason),
            Kind::Skipped(reason) if self.started_at.is_none() => {
                self.skipped = Some(reason.clone());
                self.next = None;
            }
            Kind::Skipped(_) => {}
            Kind::Confirmed(count) => self.confirmed = self.confirmed.max(*count),
        }
        if self.next.is_none() {
            self.completed_at = at;
        }
    }

    fn finish(&mut self, outcome: &StepOutcome) {
        let staged = !self.manifest.segments.is_empty();
        match outcome.step() {
            Step::Drain => {
                self.manifest = outcome.manifest.clone().unwrap_or_default();
                self.expired = self.expired.max(outcome.expired);
                self.go_to(if outcome.untouched { Step::Clean } else { Step::Swap });
            }
            Step::Swap if staged => {
                self.disposable = false;
                self.go_to(Step::Refill);
            }
            Step::Refill => {
                self.confirmed = outcome.confirmed;
                self.go_to(Step::Release);
            }
            Step::Release => {
                self.confirmed = outcome.confirmed;
                self.possibly_repeated = outcome.possibly_repeated;
                self.go_to(Step::Clean);
            }
            // A drain that staged nothing may still have made a stage.
            Step::Swap if self.plan.messages > 0 => self.go_to(Step::Clean),
            Step::Swap | Step::Clean | Step::Unspecified => self.next = None,
        }
    }

    fn refuse(&mut self, step: Step, reason: &str) {
        if !self.can_be_refused() {
            return;
        }
        self.refused = Some(reason.to_owned());
        self.confirmed = 0;
        self.disposable = step == Step::Refill;
        self.go_to(if self.disposable { Step::Swap } else { Step::Drain });
    }

    fn go_to(&mut self, step: Step) {
        self.begun = false;
        self.next = Some(step);
    }

    /// Once released, messages may have expired or been consumed, so the stage can no longer rebuild the queue.
    pub fn can_be_refused(&self) -> bool {
        self.refused.is_none() && matches!(self.next, Some(Step::Drain | Step::Swap | Step::Refill))
    }

    /// Whether the broker alone holds all of the queue's messages.
    pub fn is_whole(&self) -> bool {
        self.started_at.is_none() || matches!(self.next, None | Some(Step::Clean))
    }

    /// Whether the queue has its target's declaration and all of its messages.
    pub fn has_moved(&self) -> bool {
        self.started_at.is_some() && self.refused.is_none() && self.is_whole()
    }
}
