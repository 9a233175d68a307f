//! When a queue may be deleted, and what takes its place.

use quorate_proto::v1::{Declaration, Depth, Queue};

use super::{Contents, Identity, Now, Task, verify};
use crate::fault::{Fault, Result};
use crate::model::{Backlog, text_argument};
use crate::observation::Observation;

/// What to do with the queue that has the name now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposal {
    ThereIsNone,
    Keep,
    DeleteIfEmpty,
    Delete,
}

impl Task {
    /// Proves that deleting the queue loses nothing.
    pub fn prove(&self, seen: &Observation, identity: Identity) -> Result<Disposal> {
        if self.is_stillborn(seen) || (seen.is_dead() && self.is_sealed(seen)) {
            return Ok(Disposal::Delete);
        }
        let Some((queue, depth)) = seen.queue.as_ref().zip(seen.depth()?) else { return Ok(Disposal::ThereIsNone) };
        let is_disposable = self.contents == Contents::Spoilt;
        let is_from_an_earlier_try = match identity {
            Identity::Target => !(is_disposable && seen.label == self.label()),
            Identity::Stranger => {
                !is_disposable
                    && queue.r#type != self.source.r#type
                    && depth.messages() == 0
                    && verify::same_arguments(queue, &self.target)
            }
            Identity::Missing | Identity::Source { .. } => false,
        };
        if self.is_in_place() || (is_from_an_earlier_try && self.has_target_type(seen)) {
            return Ok(Disposal::Keep);
        }

        if self.unsigned_label(seen, identity).is_some() {
            return Err(Fault::Stale("it has been drained by hand since".into()));
        }
        let copies = if is_disposable && self.is_sealed(seen) {
            self.manifest.messages() + u64::from(self.manifest.expiring)
        } else if self.holds_only_what_was_browsed(seen, identity, depth) {
            self.manifest.held
        } else {
            0
        };
        if depth.messages() > copies {
            return Err(Fault::Stale(format!("it holds {} messages that the stage may lack", depth.messages())));
        }
        if queue.r#type == "quorum" {
            // A member that is away would come back with the old queue's log, and could impose it on the new one.
            self.require_running(queue.replicas.iter().chain([&queue.leader]), seen)?;
        }
        Ok(if seen.is_classic() && depth.ready == 0 { Disposal::DeleteIfEmpty } else { Disposal::Delete })
    }

    fn holds_only_what_was_browsed(&self, seen: &Observation, identity: Identity, depth: Depth) -> bool {
        let is_unchanged = (depth.messages(), depth.bytes()) == (self.manifest.held, self.manifest.bytes);
        let is_source = matches!(identity, Identity::Source { .. });
        // A classic queue that crashed has lost its label. Any other may have that many messages by chance.
        let may_be_source = is_source || (seen.is_classic() && self.is_sealed(seen));
        !self.may_be_used() && ((is_unchanged && may_be_source) || (is_source && self.is_sealed(seen)))
    }

    /// The target, with its type among its arguments unless that is what the virtual host gives by default.
    pub fn declaration(&self, default_queue_type: &str) -> Declaration {
        let mut declaration = self.target.clone();
        let implied = declaration.r#type == "classic" && matches!(default_queue_type, "" | "classic");
        if !implied && !declaration.arguments.iter().any(|argument| argument.name == verify::TYPE_ARGUMENT) {
            declaration.arguments.push(text_argument(verify::TYPE_ARGUMENT, &self.target.r#type));
        }
        declaration
    }

    /// Whether the queue that a swap has left needs a new label, and so a refill from the start.
    pub fn is_fresh(&self, made: &Observation) -> bool {
        let is_spoilt = self.contents == Contents::Spoilt && made.label == self.label();
        is_spoilt || self.identify(made, &self.manifest) != Identity::Target
    }

    /// How many messages a refill from the start may repeat, since an earlier one's reached a consumer or expired.
    pub fn handed_on(&self, queue: &Queue, now: Now) -> u64 {
        // Whoever purged or replaced the queue took its plug away too.
        match self.is_swapped() && (self.may_be_used() || self.may_be_overdue(queue, now, true)) {
            true if self.confirmed.is_exact() => self.confirmed.count(),
            true => self.manifest.messages(),
            false => 0,
        }
    }
}
