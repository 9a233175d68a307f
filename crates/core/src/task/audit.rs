//! Whether a queue is whole.

use quorate_proto::v1::{Audit, Comparison, Queue, StepOutcome};

use super::evidence::shortfall;
use super::{Clients, Identity, Now, Task, verify};
use crate::fault::{Fault, Result};
use crate::model::Backlog;
use crate::observation::Observation;

/// What the broker shows of a move whose journal may be out of date.
pub enum Standing {
    /// The source is there, with all of its messages.
    Untouched,
    Moved(StepOutcome),
    /// It may be whole, but the broker cannot show that.
    Doubtful(String),
    Short(String),
}

impl Task {
    /// Of a queue that has been refilled.
    pub fn judge(&self, seen: &Observation, now: Now) -> Result<Audit> {
        let (found, expected) = (self.filled_depth(seen)?.messages(), self.confirmed.count());
        let (count, unexplained) = self.count(seen.queue.as_ref(), expected, found, now);
        if self.is_sealed(seen) && unexplained > 0 {
            return Err(shortfall(expected, found));
        }
        if let Some(node) = seen.absent_members.first().filter(|_| self.is_sealed(seen)) {
            return Err(Fault::Lost(format!("the new queue has lost its member on {node}")));
        }
        let mut comparisons = self.compare(seen);
        // A backlog that follows the reopening is never counted in its queue, since clients take from it.
        comparisons.extend((expected == self.manifest.messages() || unexplained > 0).then_some(count));
        Ok(Audit { comparisons, unexplained })
    }

    /// With how many messages are missing for no known reason.
    fn count(&self, queue: Option<&Queue>, expected: u64, found: u64, now: Now) -> (Comparison, u64) {
        let missing = expected.saturating_sub(found);
        let reason = match () {
            _ if found == expected => Some(""),
            _ if found > expected => Some("the others arrived meanwhile, or were repeated"),
            _ if missing <= self.tolerated(expected) => Some("within the tolerance"),
            _ if self.clients != Clients::KeptOut => Some("clients were let in, and may have taken the others"),
            _ => queue.is_some_and(|queue| self.may_have_expired(queue, now)).then_some("the others may have expired"),
        };
        let comparison = verify::comparison("message counts", expected, found, reason.is_some());
        (Comparison { note: reason.unwrap_or("").into(), ..comparison }, reason.map_or(missing, |_| 0))
    }

    /// `plugged` says whether a quorum queue's head may be a plug.
    pub fn standing(&self, seen: &Observation, plugged: bool, now: Now) -> Result<Standing> {
        let (Some(queue), Some(depth)) = (&seen.queue, seen.depth()?) else {
            return Ok(Standing::Short("it is missing".into()));
        };
        let identity = self.identify(seen, &self.manifest);
        let is_source = identity != Identity::Target && queue.r#type == self.source.r#type && !self.is_swapped();
        let staged = self.manifest.messages();
        let (expected, found) = (if self.is_swapped() { staged } else { staged.max(self.expected) }, depth.messages());
        if self.is_live() && is_source && identity == Identity::Stranger && staged == 0 {
            return Ok(Standing::Untouched);
        }
        if !self.missing_bindings(seen).is_empty() && !self.is_live() {
            return Ok(Standing::Short("it lacks bindings".into()));
        }
        if plugged {
            return Ok(Standing::Short("its refill is not finished".into()));
        }
        let is_known = is_source || identity == Identity::Target || expected == 0;
        // Arrivals can make up the number, in a queue that a drain has begun on and whose refill was not seen to end.
        let is_fed = self.plan.group != 0 || self.clients == Clients::WereLetIn || self.has_unplanned_bindings(seen);
        let is_refilled = self.is_swapped() && self.confirmed.count() >= staged;
        let may_be_made_up = is_fed && identity != Identity::Stranger && !is_refilled;
        if found >= expected && is_known && !may_be_made_up && seen.fenced && !self.is_live() {
            let mut comparisons = self.compare(seen);
            comparisons.push(self.count(Some(queue), expected, found, now).0);
            let (label, queue_type) = (seen.label.clone(), queue.r#type.clone());
            let moved = StepOutcome { label, queue_type, confirmed: expected, comparisons, ..StepOutcome::default() };
            return Ok(if is_source { Standing::Untouched } else { Standing::Moved(moved) });
        }
        let what = format!("it holds {found} of {expected} messages");
        let may_be_whole = self.is_live()
            || (may_be_made_up && found >= expected)
            || !seen.fenced
            || self.manifest.expiring
            || self.manifest.segments.is_empty()
            || verify::setting(queue, "message-ttl").is_some();
        Ok(if may_be_whole { Standing::Doubtful(what) } else { Standing::Short(what) })
    }
}
