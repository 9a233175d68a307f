//! Which queue has the move's name, and where its messages can have come from or gone to.

use std::time::Duration;

use quorate_proto::v1::{Depth, Manifest, Queue, Step};

use super::{Clients, Task, verify};
use crate::fault::{Fault, Result};
use crate::observation::Observation;

/// Allows for the time that an order takes to arrive, and for clocks that differ.
const CLOCK_SLACK: Duration = Duration::from_secs(2);
/// In a label, before the name of a node whose agent worked alone.
const ALONE: &str = "/alone/";

/// A name and a type do not say which queue it is: anyone can delete a queue and declare another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    Missing,
    /// The queue that the stage's segments came from, from this one on.
    Source {
        first_segment: u32,
    },
    /// One that the move made for its stage.
    Target,
    /// One that the move has not labelled.
    Stranger,
}

/// The time, where the task is carried out.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub since_1970: Duration,
    pub since_the_order: Duration,
}

/// Whether the label is that of a queue which an agent has swapped while it worked alone.
pub fn is_swapped_by_hand(label: &str) -> bool {
    label.split_once(ALONE).is_some_and(|(role, _)| role.contains("/target/"))
}

impl Task {
    pub fn source_label(&self, first_segment: u32) -> String {
        format!("{}/source/{first_segment}{}", self.key, self.signature())
    }

    /// It also names the ledger of the queue's refill.
    pub fn target_label(&self, nonce: u64) -> String {
        format!("{}/target/{nonce:016x}{}", self.key, self.signature())
    }

    /// An agent that works alone stages what no other knows of, so its labels name its node.
    fn signature(&self) -> String {
        match &self.nodes[..] {
            [only] => format!("{ALONE}{only}"),
            _ => String::new(),
        }
    }

    /// Fails if this agent works alone, and another has done so on this queue: its own stage may then lack messages.
    pub fn require_no_rival(&self, seen: &Observation) -> Result<()> {
        let signer = seen.label.strip_prefix(&self.key).and_then(|role| role.split_once(ALONE));
        match (signer, &self.nodes[..]) {
            (Some((_, other)), [only]) if other != only => {
                Err(Fault::Unavailable(format!("the agent of {other} has begun on this queue by hand: go on there")))
            }
            _ => Ok(()),
        }
    }

    /// The source's label as it should be, if a drain by hand has signed it since. That may have been cut short, so the
    /// journal is not the last word on the stage.
    pub fn unsigned_label(&self, seen: &Observation, identity: Identity) -> Option<String> {
        let Identity::Source { first_segment } = identity else { return None };
        Some(self.source_label(first_segment))
            .filter(|label| seen.label.strip_prefix(label).is_some_and(|rest| rest.starts_with(ALONE)))
    }

    /// Whether a swap may have been begun that the journal does not know the end of.
    pub fn may_have_been_replaced(&self, seen: &Observation, identity: Identity) -> bool {
        match identity {
            Identity::Source { .. } => false,
            Identity::Missing => true,
            Identity::Target => seen.label != self.label(),
            Identity::Stranger => self.is_repeat() || !self.manifest.segments.is_empty(),
        }
    }

    pub fn identify(&self, seen: &Observation, staged: &Manifest) -> Identity {
        let Some(queue) = &seen.queue else { return Identity::Missing };
        let role = seen.label.strip_prefix(&self.key).and_then(|role| role.split(ALONE).next()).unwrap_or("");
        // A stage of the first stored format was drained with no label.
        let is_unlabelled = !staged.labelled && !staged.segments.is_empty() && !self.is_swapped();
        match role.strip_prefix("/source/").and_then(|number| number.parse().ok()) {
            Some(first_segment) => Identity::Source { first_segment },
            None if role.starts_with("/target/") => Identity::Target,
            None if is_unlabelled && queue.r#type == self.source.r#type => Identity::Source { first_segment: 0 },
            None => Identity::Stranger,
        }
    }

    /// Fails if what was seen may be thrown away, or if clients may be changing a queue that is taken to be still.
    pub fn trust(&self, seen: &Observation) -> Result<()> {
        if seen.partitioned {
            return Err(Fault::unavailable("the cluster is partitioned: restart the nodes of one side"));
        }
        if seen.fenced || self.is_live() { Ok(()) } else { Err(Fault::Unfenced) }
    }

    /// Fails if one of these nodes is down, and has not been given up.
    pub fn require_running<'a>(&self, nodes: impl IntoIterator<Item = &'a String>, seen: &Observation) -> Result<()> {
        let away = nodes.into_iter().find(|&node| self.nodes.contains(node) && !seen.running_nodes.contains(node));
        away.map_or(Ok(()), |away| Err(Fault::Unavailable(format!("{away} has stopped: start it"))))
    }

    pub fn has_target_type(&self, seen: &Observation) -> bool {
        seen.queue.as_ref().is_some_and(|queue| queue.r#type == self.target.r#type)
    }

    /// A quorum queue that died before it was labelled, and so before anything was published to it.
    pub(super) fn is_stillborn(&self, seen: &Observation) -> bool {
        seen.is_dead() && seen.label.is_empty() && (self.source.r#type != "quorum" || self.manifest.labelled)
    }

    /// The depth of the very queue that the swap left.
    pub fn filled_depth(&self, seen: &Observation) -> Result<Depth> {
        let is_same = if self.label().is_empty() { self.has_target_type(seen) } else { seen.label == self.label() };
        let lost = |what: &str| Fault::Lost(format!("the new queue {what}"));
        match &seen.queue {
            Some(_) if !is_same => Err(lost("was replaced by another of its name")),
            Some(_) if seen.is_dead() => Err(lost("has lost its members")),
            _ => seen.depth()?.ok_or_else(|| lost("was deleted")),
        }
    }

    /// Whether only this move can have published to the queue, and nobody consumed from it. Behind the fence anything
    /// else comes as a dead letter, by a binding that the plan does not know or from a group that has been released.
    /// The observation must have the bindings.
    pub(super) fn is_sealed(&self, seen: &Observation) -> bool {
        let is_fed = self.plan.group != 0 && self.is_released();
        !(self.may_be_used() || is_fed || self.has_unplanned_bindings(seen))
    }

    /// Whether clients may be using the queue, or have done so since the plan.
    pub(super) fn may_be_used(&self) -> bool {
        self.is_in_place() || self.clients != Clients::KeptOut
    }

    pub(super) fn is_released(&self) -> bool {
        self.landed.as_ref().is_some_and(|landed| landed.released) || self.step == Step::Release
    }

    /// Whether a TTL can have run out since the swap. Until the release, the plug holds the messages' own off.
    pub(super) fn may_have_expired(&self, queue: &Queue, now: Now) -> bool {
        self.may_be_overdue(queue, now, self.is_released())
    }

    /// The same, where `unplugged` says whether messages may have been in a queue with no plug before them.
    pub(super) fn may_be_overdue(&self, queue: &Queue, now: Now, unplugged: bool) -> bool {
        let age = self.landed.as_ref().map_or(Duration::ZERO, |landed| landed.age) + now.since_the_order;
        let is_over = |ms: u64, time: Duration| time.saturating_add(CLOCK_SLACK) >= Duration::from_millis(ms);
        let Manifest { expiring, shortest_ttl_ms, earliest_deadline_ms, .. } = self.manifest;
        let by_their_own = match (earliest_deadline_ms, shortest_ttl_ms) {
            (None, None) => expiring,
            (deadline, ttl) => {
                deadline.is_some_and(|ms| is_over(ms, now.since_1970)) || ttl.is_some_and(|ms| is_over(ms, age))
            }
        };
        (by_their_own && unplugged) || verify::setting(queue, "message-ttl").is_some_and(|ms| is_over(ms, age))
    }
}

pub(super) fn shortfall(confirmed: u64, found: u64) -> Fault {
    Fault::Lost(format!("{confirmed} messages were confirmed, but the new queue holds {found}"))
}
