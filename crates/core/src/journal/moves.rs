//! The state machine of one move.

use pbjson_types::Timestamp;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Audit, Binding, Manifest, Move, Step, StepOutcome};

use crate::model::Backlog;

/// How often arrivals may send a queue back to its drain. A group needs a round for each hop of a dead letter.
const MAX_DRAINS: u32 = 8;
const MAX_DRAINS_IN_A_GROUP: u32 = 200;
/// How often a queue is rebuilt from its stage as its target, and then as often again as its source.
const MAX_REBUILDS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq)]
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
    /// Made behind the fence.
    pub later_bindings: Vec<Binding>,
    pub landing: Option<Landing>,
    pub confirmed: u64,
    /// Whether nothing beyond `confirmed` has been published.
    pub position_known: bool,
    pub possibly_repeated: u64,
    /// Whether a release has begun, so that messages may have expired since.
    pub released: bool,
    /// Why the queue keeps, or gets back, its old declaration.
    pub refused: Option<String>,
    pub skipped: Option<String>,
    /// True when the queue has to be replaced, although it may hold copies of staged messages.
    pub disposable: bool,
    /// True when not even the source could be rebuilt, so that the stage goes into the queue that is there.
    pub in_place: bool,
    pub audit: Audit,
    pub fate: Option<Fate>,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    drains: u32,
    rebuilds: u32,
}

/// The queue that the last swap left.
#[derive(Clone, Debug, PartialEq)]
pub struct Landing {
    /// Empty for a queue with nothing to refill.
    pub label: String,
    pub queue_type: String,
    pub at: Option<Timestamp>,
}

/// What became of the stage.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Removed,
    /// It could not be accounted for.
    Kept(String),
    /// It is gone, or about to be, without having been put back.
    Abandoned(String),
}

impl MoveState {
    pub(super) fn new(plan: Move, slot: u32) -> Self {
        // The swap proves that a queue is still empty, so an empty one needs no drain.
        let first = if plan.messages == 0 && plan.group == 0 { Step::Swap } else { Step::Drain };
        Self { expected: plan.messages, plan, slot, next: Some(first), ..Self::default() }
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
            // Clients changed the queue during that drain, so its depth will never give that drain's position.
            plan.drain_early = self.plan.drain_early;
            plan.redelivered = self.plan.redelivered;
            self.plan = plan;
            if self.next != Some(Step::Drain) {
                self.go_to(Step::Drain);
            }
        }
    }

    /// What to journal for the outcome of a step, so that no move goes round for ever. An error is worth another try.
    /// Giving up on the source's own declaration can reorder its messages, so that waits until the run is `desperate`.
    pub fn admit(&self, outcome: Kind, desperate: bool) -> Result<Kind, String> {
        let max_drains = if self.plan.group == 0 { MAX_DRAINS } else { MAX_DRAINS_IN_A_GROUP };
        // The plan could not still what feeds a later binding, so a swap would lose what came in the meantime.
        let is_fed = !self.later_bindings.is_empty() && self.landing.is_none() && self.can_be_refused();
        match outcome {
            Kind::Stale(_) if is_fed => Ok(Kind::Refused("dead letters arrive that the plan did not know of".into())),
            Kind::Stale(why) if self.drains >= max_drains => {
                Ok(Kind::Refused(format!("it keeps changing, as if dead letters arrived that the plan lacks: {why}")))
            }
            Kind::Refused(why) if !(self.can_be_refused() || (desperate && self.can_give_up())) => Err(why),
            Kind::Lost(why) if self.rebuilds >= 2 * MAX_REBUILDS => Ok(Kind::Kept(why)),
            other => Ok(other),
        }
    }

    pub(super) fn apply(&mut self, event: &Kind, at: Option<Timestamp>) {
        let is_audit = matches!(event, Kind::Audited(_) | Kind::Lost(_) | Kind::Kept(_) | Kind::Abandoned(_));
        if self.next.is_none() && !(is_audit && self.is_auditable()) {
            return;
        }
        match event {
            Kind::Begun(_) => {
                self.begun = true;
                self.started_at = self.started_at.or(at);
                self.position_known &= !matches!(self.next, Some(Step::Refill | Step::Release));
                self.released |= self.next == Some(Step::Release);
            }
            Kind::Done(outcome) => self.finish(outcome, at),
            Kind::Stale(_) => self.drain_again(),
            Kind::Refused(reason) => self.refuse(reason),
            Kind::Lost(reason) => self.rebuild(reason),
            Kind::Skipped(reason) if self.started_at.is_none() => {
                self.skipped = Some(reason.clone());
                self.next = None;
            }
            Kind::Skipped(_) => {}
            Kind::Confirmed(count) => self.confirmed = self.confirmed.max(*count),
            Kind::Repeating(repeat) => {
                self.possibly_repeated += repeat.messages;
                (self.confirmed, self.position_known, self.begun) = (repeat.position, true, false);
            }
            Kind::Bound(bound) => self.later_bindings.extend(bound.bindings.iter().cloned()),
            Kind::Audited(audit) => self.audit = audit.clone(),
            Kind::Kept(reason) => (self.fate, self.next) = (Some(Fate::Kept(reason.clone())), None),
            Kind::Abandoned(reason) => (self.fate, self.next) = (Some(Fate::Abandoned(reason.clone())), None),
        }
        self.completed_at = self.completed_at.or(at).filter(|_| self.has_settled());
    }

    fn finish(&mut self, outcome: &StepOutcome, at: Option<Timestamp>) {
        self.possibly_repeated += outcome.possibly_repeated;
        match outcome.step() {
            Step::Drain => {
                self.manifest = outcome.manifest.clone().unwrap_or_default();
                self.expired = self.expired.max(outcome.expired);
                self.go_to(if outcome.untouched { Step::Clean } else { Step::Swap });
            }
            Step::Swap => {
                self.land(outcome, at);
                // A drain that staged nothing may still have made a stage.
                let was_drained =
                    self.plan.messages > 0 || self.plan.drain_early || self.drains > 0 || self.refused.is_some();
                match self.manifest.segments.is_empty() {
                    false => self.go_to(Step::Refill),
                    true if was_drained => self.go_to(Step::Clean),
                    true => self.next = None,
                }
            }
            Step::Refill => {
                (self.confirmed, self.position_known) = (outcome.confirmed, outcome.position_known);
                self.go_to(Step::Release);
            }
            Step::Release => {
                (self.confirmed, self.position_known) = (outcome.confirmed, true);
                self.go_to(Step::Clean);
            }
            Step::Clean | Step::Unspecified => {
                // An agent that ends the run by hand may have seen none of the earlier steps.
                if !outcome.queue_type.is_empty() {
                    self.land(outcome, at);
                    self.confirmed = outcome.confirmed;
                }
                if self.audit.comparisons.is_empty() {
                    self.audit.comparisons = outcome.comparisons.clone();
                }
                self.fate.get_or_insert(Fate::Removed);
                self.next = None;
            }
        }
    }

    fn land(&mut self, outcome: &StepOutcome, at: Option<Timestamp>) {
        let mut landing = Landing { label: outcome.label.clone(), queue_type: outcome.queue_type.clone(), at };
        match self.landing.as_ref().filter(|earlier| earlier.label == landing.label) {
            Some(same) => landing.at = same.at,
            None => (self.confirmed, self.position_known) = (0, outcome.position_known),
        }
        self.landing = Some(landing);
        (self.disposable, self.manifest.held, self.audit) = (false, 0, Audit::default());
    }

    fn drain_again(&mut self) {
        // The copies in the queue cannot be told from what arrived, and are staged with it.
        if std::mem::take(&mut self.disposable) {
            self.possibly_repeated += if self.position_known { self.confirmed } else { self.manifest.messages() };
            (self.confirmed, self.position_known) = (0, true);
        }
        // A refill says so only of a queue that it has published nothing to.
        self.position_known |= self.next == Some(Step::Refill);
        self.drains += 1;
        self.go_to(Step::Drain);
    }

    fn refuse(&mut self, reason: &str) {
        if !self.can_give_up() {
            return;
        }
        self.in_place = self.refused.is_some();
        self.refused.get_or_insert_with(|| reason.into());
        self.drains = 0;
        self.disposable |= self.next == Some(Step::Refill);
        self.go_to(if self.disposable { Step::Swap } else { Step::Drain });
    }

    fn rebuild(&mut self, reason: &str) {
        self.rebuilds += 1;
        if self.rebuilds > MAX_REBUILDS {
            self.refused.get_or_insert_with(|| reason.into());
        }
        self.disposable = true;
        self.go_to(Step::Swap);
    }

    /// Puts a kept stage back, beside whatever clients have done since.
    pub(super) fn revive(&mut self) {
        if self.fate.take_if(|fate| matches!(fate, Fate::Kept(_))).is_none() {
            return;
        }
        // Nothing says which messages are the missing ones, so the queue is treated as another one.
        self.disposable = std::mem::take(&mut self.audit).unexplained > 0;
        (self.rebuilds, self.completed_at) = (0, None);
        self.go_to(Step::Drain);
    }

    pub(super) fn discard(&mut self) {
        if !self.is_whole() {
            self.fate = Some(Fate::Abandoned("its stage was discarded".into()));
            self.go_to(Step::Clean);
        }
    }

    fn go_to(&mut self, step: Step) {
        self.begun = false;
        self.next = Some(step);
    }

    /// Once released, messages may have expired or been consumed, so a move no longer changes its mind.
    pub fn can_be_refused(&self) -> bool {
        self.refused.is_none() && self.can_give_up()
    }

    fn can_give_up(&self) -> bool {
        !self.in_place && matches!(self.next, Some(Step::Drain | Step::Swap | Step::Refill))
    }

    /// Rises each time that the move goes back to an earlier step, which it does only so often.
    pub fn round(&self) -> (u32, u32) {
        (self.rebuilds + u32::from(self.refused.is_some()) + u32::from(self.in_place), self.drains)
    }

    /// Whether there is a new queue to read, and the stage is still there to mend it from.
    pub fn is_auditable(&self) -> bool {
        self.landing.is_some() && self.fate.is_none()
    }

    /// Whether nothing is left to copy.
    pub fn has_settled(&self) -> bool {
        matches!(self.next, None | Some(Step::Clean))
    }

    /// Whether the stage holds nothing that the broker lacks.
    pub fn is_whole(&self) -> bool {
        self.started_at.is_none() || (self.has_settled() && !matches!(self.fate, Some(Fate::Kept(_))))
    }

    /// Whether the queue has its target's declaration and all of its messages.
    pub fn has_moved(&self) -> bool {
        let put_back = matches!(self.fate, None | Some(Fate::Removed));
        self.started_at.is_some() && self.has_settled() && put_back && self.wrong_type().is_none()
    }

    /// Why the queue does not have its target's type.
    fn wrong_type(&self) -> Option<String> {
        let Some(found) = self.landing.as_ref().map(|it| &it.queue_type).filter(|it| !it.is_empty()) else {
            return self.refused.clone();
        };
        let taken = || format!("a {found} queue took its name meanwhile, and was given its messages");
        let planned = self.plan.target.as_ref().is_some_and(|target| target.r#type == *found);
        (!planned).then(|| self.refused.clone().unwrap_or_else(taken))
    }

    /// Why the queue is not as planned.
    pub fn failure(&self) -> Option<String> {
        match (&self.fate, self.wrong_type()) {
            (Some(Fate::Kept(reason)), _) => Some(format!("{reason}; its stage is kept")),
            (Some(Fate::Abandoned(reason)), _) => Some(reason.clone()),
            _ if self.in_place => {
                self.refused.as_ref().map(|reason| format!("{reason}; what was drained is back, behind the rest"))
            }
            (_, Some(reason)) => Some(reason),
            _ => self.audit.comparisons.iter().find(|comparison| !comparison.agrees).map(|it| {
                format!("it moved, but differs in its {}: expected {}, found {}", it.subject, it.expected, it.found)
            }),
        }
    }
}
