//! What a drain has to take, and whether it took it all.

use std::collections::BTreeMap;

use quorate_proto::v1::{Chunk, Depth, Manifest, Queue};

use super::position::{self, Source};
use super::{Clients, Handling, Identity, Task};
use crate::fault::{Fault, Result};
use crate::model::Backlog;
use crate::observation::Observation;

impl Task {
    pub fn drain_ledger(&self, segment: u32) -> String {
        format!("{}/drain/{segment}", self.key)
    }

    /// What the queue holds, if that is for this drain to take.
    pub fn backlog(&self, seen: &Observation, identity: Identity) -> Result<Option<Depth>> {
        // The swap keeps a queue that an earlier try of it made, and replaces one that died in the making.
        let is_unjournalled = identity == Identity::Target && seen.label != self.label();
        let is_for_the_swap = (is_unjournalled && self.has_target_type(seen)) || self.is_stillborn(seen);
        if self.handling == Handling::InPlace || is_for_the_swap {
            return Ok(None);
        }
        // Before the fence, a queue that a client has begun to consume is left to it.
        Ok(seen.depth()?.filter(|depth| depth.messages() > 0 && !(self.is_live() && depth.unacknowledged > 0)))
    }

    /// Whether a refused move that has staged nothing can leave the queue as it is. One in a group has to be emptied
    /// even so, or it could expire messages into a queue that is being swapped.
    pub fn is_untouched(&self, seen: &Observation, identity: Identity) -> bool {
        let swap_was_tried = !self.manifest.segments.is_empty() || self.plan.messages == 0;
        match &seen.queue {
            _ if self.is_swapped() => false,
            Some(queue) if self.is_live() => queue.r#type == self.source.r#type,
            Some(queue) => self.plan.group == 0 && identity != Identity::Target && queue.r#type == self.source.r#type,
            None => self.is_live() || !swap_was_tried,
        }
    }

    /// Where nothing can arrive, a source as deep as it was has lost nothing, whatever a lost agent staged.
    pub fn is_intact(&self, seen: &Observation, identity: Identity) -> Result<bool> {
        let is_original = match identity {
            Identity::Source { first_segment } => first_segment == 0,
            Identity::Stranger => self.manifest.segments.is_empty() && self.has_target_type(seen),
            Identity::Missing | Identity::Target => false,
        };
        let is_comparable = is_original && !self.is_swapped() && !self.is_disturbed(seen);
        Ok(is_comparable && seen.depth()?.is_some_and(|depth| depth.messages() >= self.expected))
    }

    /// What was staged counts in full unless the queue that it came from is still there to have got some back.
    pub fn settle(&self, last: &Chunk, seen: &Observation, identity: Identity) -> Result<Manifest> {
        let is_its_source = matches!(identity, Identity::Source { first_segment } if first_segment <= last.segment);
        if !is_its_source && self.manifest.segments.last().is_some_and(|known| known.number == last.segment) {
            return Ok(self.manifest.clone());
        }
        let source = Source {
            depth: if is_its_source { seen.depth()?.map(|depth| depth.messages()) } else { None },
            ledger: seen.ledger,
            disturbed: self.is_disturbed(seen),
            message_ttl: self.source.message_ttl,
        };
        Ok(position::settle(last, source))
    }

    /// Whether anything but this drain and expiry may have changed the source's depth.
    fn is_disturbed(&self, seen: &Observation) -> bool {
        let is_shut_off = self.plan.group == 0 && !self.plan.drain_early && self.clients == Clients::KeptOut;
        !is_shut_off || self.has_unplanned_bindings(seen)
    }

    /// A browse occupies the queue's process and takes nothing from it, so it is for backlogs that nothing else changes.
    pub fn can_browse(&self, seen: &Observation, node: &str) -> bool {
        let mirrored_here = |queue: &Queue| queue.leader == node && queue.effective_policy.contains_key("ha-mode");
        self.plan.browsable
            && !(self.puts_back() || self.is_disturbed(seen))
            && seen.queue.as_ref().is_some_and(mirrored_here)
    }

    /// None if unknown. A depth may come with no bytes, and the plan's are then the next best.
    pub fn average_body_bytes(&self, depth: Depth) -> Option<u64> {
        let figures = [(depth.ready_bytes, depth.ready), (self.plan.bytes, self.plan.messages)];
        figures.into_iter().filter(|&(bytes, _)| bytes > 0).find_map(|(bytes, messages)| bytes.checked_div(messages))
    }

    /// Only the drain shows a backlog's priorities.
    pub fn require_order_kept(&self, staged: &Manifest) -> Result<()> {
        let is_mixed = staged.has_high_priority && staged.has_normal_priority;
        if is_mixed && self.plan.refuses_mixed_priorities && !self.puts_back() && !self.is_swapped() {
            return Err(Fault::Refused(
                "only some of its messages have a priority above 4, and a quorum queue would deliver those ahead of \
                 their turn: let the backlog drain, or add --accept two-priorities"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Whether a drain that staged so many has to explain the rest.
    pub fn is_short(&self, staged: u64) -> bool {
        staged < self.expected && !self.is_live()
    }

    /// Returns how many messages expired. A shortfall counts as expiry only as far as the nodes' counters rose.
    pub fn account(&self, staged: u64, counters: &BTreeMap<String, u64>) -> Result<u64> {
        // A node that restarted counts from 0 again.
        let rise = |(node, &now): (&String, &u64)| {
            self.expired_messages.get(node).map_or(0, |&then| now.checked_sub(then).unwrap_or(now))
        };
        let shortfall = self.expected.saturating_sub(staged);
        let expired = counters.iter().map(rise).sum::<u64>().min(shortfall);
        if shortfall - expired <= self.tolerated(self.expected) || self.puts_back() {
            return Ok(expired);
        }
        let rest = match counters.is_empty() {
            true => {
                ": agents would count those that expired; if the others did, allow for them with --tolerance".into()
            }
            false => format!(" and {expired} expired: find out what purged or deleted it"),
        };
        Err(Fault::Refused(format!("it held {} messages at the fence, but {staged} were drained{rest}", self.expected)))
    }
}
