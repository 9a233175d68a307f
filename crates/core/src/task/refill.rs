//! What goes back when, and from where.
//!
//! The refill publishes as much as can go in with nothing expiring. Only a queue's head expires, so a plug without a
//! TTL goes first when messages have a deadline. The release takes the plug out and publishes any rest.

use quorate_proto::v1::Repeat;

use super::evidence::shortfall;
use super::room::has_length_limit;
use super::{Now, Room, Task, verify};
use crate::fault::{Fault, Result};
use crate::model::{Backlog, memory_cost};
use crate::observation::Observation;

/// How far earlier tries got.
pub enum Start {
    Exact {
        published: u64,
        depth: u64,
        room: Room,
    },
    /// The journal has to say what may be repeated before anything is, or a later crash would hide it.
    Unknown(Repeat),
}

impl Task {
    pub fn refill_ledger(&self) -> String {
        if self.label().is_empty() { format!("{}/release", self.key) } else { self.label().into() }
    }

    /// Whether the backlog follows the reopening.
    pub fn is_late(&self) -> bool {
        self.plan.refill_late && !self.is_restoring()
    }

    /// Whether clients or dead letters may reach the queue already, which leaves everything to the release.
    pub fn is_in_use(&self) -> bool {
        self.is_in_place() || (self.plan.group != 0 && self.is_released())
    }

    /// Whether a refill that publishes nothing leaves the position known.
    pub fn keeps_position(&self) -> bool {
        self.confirmed.is_exact() || !(self.is_in_place() || self.is_released())
    }

    /// How many messages the refill publishes, and whether a plug goes before them.
    pub fn exact_part(&self) -> (u64, bool) {
        if self.target.message_ttl {
            return (0, false);
        }
        if self.is_late() {
            // They can be marked only while clients are out.
            return (if self.manifest.expiring { 0 } else { self.redelivered().into() }, false);
        }
        let messages = self.manifest.messages();
        let room = self.target.max_length.filter(|_| self.manifest.expiring).map(|limit| limit.saturating_sub(1));
        let messages = messages.min(room.unwrap_or(messages));
        (messages, self.manifest.expiring && messages > 0)
    }

    /// The broker's count of confirms outlives the agent. When it is lost with its node, the depth can stand in for it,
    /// if nothing else has added to the queue or taken from it.
    pub fn start(&self, seen: &Observation, plugged: bool, end: u64, now: Now) -> Result<Start> {
        let (found, journalled, queue) = (self.filled_depth(seen)?, self.confirmed.count(), seen.queue.as_ref());
        let (depth, room) = (found.messages(), self.room(queue, found));
        let confirmed = seen.ledger.map_or(0, |ledger| ledger.position).max(journalled);
        if self.confirmed.is_exact() || seen.ledger.is_some_and(|it| it.exact && it.position >= journalled) {
            return Ok(Start::Exact { published: confirmed, depth, room });
        }
        let is_sealed = self.is_sealed(seen);
        if !is_sealed || queue.is_some_and(|queue| self.may_have_expired(queue, now)) {
            if is_sealed && queue.is_some_and(has_length_limit) {
                return Err(Fault::Lost("the new queue has no room for what its refill might repeat".into()));
            }
            return Ok(Start::Unknown(Repeat { position: confirmed, messages: end.saturating_sub(confirmed) }));
        }
        match depth.saturating_sub(plugged.into()) {
            found if found < confirmed => Err(shortfall(confirmed, found)),
            published => Ok(Start::Exact { published, depth, room }),
        }
    }

    /// Counts what is behind the plug. Once that is out, expiry could explain any count.
    pub fn require_plugged(&self, seen: &Observation, confirmed: u64) -> Result<()> {
        let found = self.filled_depth(seen)?.messages().saturating_sub(1);
        let is_short = confirmed.saturating_sub(found) > self.tolerated(confirmed);
        if is_short && self.is_sealed(seen) { Err(shortfall(confirmed, found)) } else { Ok(()) }
    }

    /// After a failover the broker marks a whole backlog. Those that consumers held are at its head, and fitted in memory.
    fn redelivered(&self) -> u16 {
        let messages = self.manifest.messages();
        let affordable = self.memory_budget / memory_cost(1, self.manifest.bytes / messages.max(1));
        let marked = self.plan.redelivered.max(self.manifest.redelivered);
        marked.min(messages).min(affordable.max(1)).try_into().unwrap_or(u16::MAX)
    }

    /// How many messages to mark as redelivered again, for consumers that look at the flag.
    pub fn to_mark(&self) -> u16 {
        if self.may_be_used() { 0 } else { self.redelivered() }
    }

    /// Each marking counts as a delivery, so under a limit it is done at most once.
    pub fn may_mark(&self, seen: &Observation) -> bool {
        let limit = seen.queue.as_ref().and_then(|queue| verify::delivery_limit(queue, seen));
        limit.is_none_or(|limit| limit > 0 && !self.is_repeat())
    }
}
