//! What may be concluded about a queue: which one it is, and where its messages can have come from or gone to.

use std::time::Duration;

use quorate_core::model::Backlog;
use quorate_proto::v1::{Depth, Manifest, Queue, Step};

use super::{Attempt, verify};
use crate::fault::{Fault, Result};
use crate::node::{Label, Observation};

/// Allows for the time that an order takes to arrive, and for clocks that differ.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

/// Which queue has the move's name. A name and a type do not say: anyone can delete a queue and declare another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Identity {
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

impl Attempt<'_> {
    pub(super) fn identify(&self, seen: &Observation, staged: &Manifest) -> Identity {
        let Some(queue) = &seen.queue else { return Identity::Missing };
        let role = seen.label.strip_prefix(&self.task.key).unwrap_or_default();
        // A stage of the first stored format was drained with no label.
        let is_unlabelled = !staged.labelled && !staged.segments.is_empty() && !self.task.swapped;
        match role.strip_prefix("/source/").and_then(|number| number.parse().ok()) {
            Some(first_segment) => Identity::Source { first_segment },
            None if role.starts_with("/target/") => Identity::Target,
            None if is_unlabelled && queue.r#type == self.source.r#type => Identity::Source { first_segment: 0 },
            None => Identity::Stranger,
        }
    }

    pub(super) async fn label_as_source(&self, first_segment: u32) -> Result<()> {
        self.write_label(format!("{}/source/{first_segment}", self.task.key), false).await
    }

    /// Writes the label that the queue has again, or else a new one, which also names its ledger.
    pub(super) async fn label_as_target(&self, present: Option<&String>) -> Result<String> {
        let new = || format!("{}/target/{:016x}", self.task.key, rand::random::<u64>());
        let label = present.cloned().unwrap_or_else(new);
        self.write_label(label.clone(), present.is_none()).await.map(|()| label)
    }

    async fn write_label(&self, label: String, counted: bool) -> Result<()> {
        let (vhost, queue) = (self.task.vhost.clone(), self.plan.queue.clone());
        self.mover.labels.write(Label { vhost, queue, label, counted }).await
    }

    pub(super) fn has_target_type(&self, seen: &Observation) -> bool {
        seen.queue.as_ref().is_some_and(|queue| queue.r#type == self.target.r#type)
    }

    /// With clients connected a queue is never replaced.
    pub(super) fn is_in_place(&self) -> bool {
        self.task.in_place || self.task.live
    }

    /// A quorum queue that died before it was labelled, and so before anything was published to it.
    pub(super) fn is_stillborn(&self, seen: &Observation) -> bool {
        seen.is_dead() && seen.label.is_empty() && self.source.r#type != "quorum"
    }

    /// The depth of the very queue that the swap left.
    pub(super) fn filled_depth(&self, seen: &Observation) -> Result<Depth> {
        let is_same =
            if self.task.label.is_empty() { self.has_target_type(seen) } else { seen.label == self.task.label };
        let lost = |what: &str| Err(Fault::Lost(format!("the new queue {what}")));
        match &seen.queue {
            None => lost("was deleted"),
            Some(_) if !is_same => lost("was replaced by another of its name"),
            Some(_) if seen.is_dead() => lost("has lost its members"),
            Some(_) => Ok(seen.depth()?.unwrap_or_default()),
        }
    }

    /// Whether only this move can have published to the queue, and nobody consumed from it. Behind the fence anything
    /// else comes as a dead letter, by a binding that the plan does not know or from a group that has been released.
    /// The observation must have the bindings.
    pub(super) fn is_sealed(&self, seen: &Observation) -> bool {
        let is_fed = self.plan.group != 0 && self.is_released();
        !(self.is_in_place() || self.task.breached || is_fed || self.has_unplanned_bindings(seen))
    }

    pub(super) fn has_unplanned_bindings(&self, seen: &Observation) -> bool {
        !self.task.later_bindings.is_empty() || !self.unnoted_bindings(seen).is_empty()
    }

    pub(super) fn holds_only_what_was_browsed(&self, seen: &Observation, identity: Identity, depth: Depth) -> bool {
        let is_unchanged = (depth.messages(), depth.bytes()) == (self.manifest.held, self.manifest.bytes);
        !self.task.breached && (is_unchanged || (matches!(identity, Identity::Source { .. }) && self.is_sealed(seen)))
    }

    fn is_released(&self) -> bool {
        self.task.released || self.task.step() == Step::Release
    }

    /// Whether a TTL can have run out since the swap. Until the release, the plug holds the messages' own off.
    pub(super) fn may_have_expired(&self, queue: &Queue) -> bool {
        let own = self.manifest.expiring.then(|| self.manifest.shortest_ttl_ms.unwrap_or(0));
        let ttls = own.filter(|_| self.is_released()).into_iter().chain(verify::setting(queue, "message-ttl"));
        let age = Duration::from_millis(self.task.swapped_for_ms) + self.began.elapsed() + CLOCK_SLACK;
        ttls.min().is_some_and(|ttl| age >= Duration::from_millis(ttl))
    }

    /// Whether messages that were refilled can have reached a consumer or a dead-letter exchange.
    pub(super) fn may_have_handed_on(&self, queue: &Queue) -> bool {
        self.is_in_place() || self.task.breached || self.may_have_expired(queue)
    }
}
