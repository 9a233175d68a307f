//! Small rules about the generated types that both sides rely on.

use std::time::{SystemTime, UNIX_EPOCH};

use pbjson_types::Timestamp;

use crate::v1::{Depth, Entry, Manifest, Move, MoveEvent, Run, RunStatus, entry::Event, move_event::Kind};

/// AMQP's limit on a name.
const MAX_NAME_BYTES: usize = 255;

/// Policy keys with which a temporary queue could lose what it stages.
pub const LOSSY_FOR_STAGING: [&str; 5] = ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"];

/// The queue that stages `queue`: `tmp_<timestamp>_<name>`. A name that would be too long is cut, and ends in the
/// move's position so that it stays unique.
pub fn temporary_queue_name(timestamp_ms: u64, queue: &str, position: u32) -> String {
    let mut name = format!("tmp_{timestamp_ms}_{queue}");
    if name.len() > MAX_NAME_BYTES {
        let suffix = format!("~{position}");
        while name.len() + suffix.len() > MAX_NAME_BYTES {
            name.pop();
        }
        name.push_str(&suffix);
    }
    name
}

pub fn now() -> Timestamp {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp { seconds: elapsed.as_secs() as i64, nanos: elapsed.subsec_nanos() as i32 }
}

/// The broker memory that so many messages, with so many bytes of bodies, take while they are unacknowledged.
pub fn memory_cost(messages: u64, bytes: u64) -> u64 {
    bytes.saturating_add(messages.saturating_mul(1024))
}

impl Entry {
    pub fn now(epoch: u64, event: Event) -> Self {
        Self { epoch, at: Some(now()), event: Some(event) }
    }
}

impl Event {
    pub fn of_queue(queue: &str, kind: Kind) -> Self {
        Self::Queue(MoveEvent { queue: queue.into(), kind: Some(kind) })
    }
}

impl Depth {
    pub fn messages(&self) -> u64 {
        self.ready + self.unacknowledged
    }

    pub fn bytes(&self) -> u64 {
        self.ready_bytes + self.unacknowledged_bytes
    }
}

impl Move {
    /// Whether the queue keeps its type, and moves only because of the queues that it feeds.
    pub fn is_rebuild(&self) -> bool {
        self.source.as_ref().map(|source| &source.r#type) == self.target.as_ref().map(|target| &target.r#type)
    }
}

impl Manifest {
    pub fn messages(&self) -> u64 {
        self.segments.iter().map(|segment| segment.messages).sum()
    }
}

impl Run {
    /// Whether nothing more happens to the run until someone asks.
    pub fn has_stopped(&self) -> bool {
        !matches!(self.status(), RunStatus::Pending | RunStatus::InProgress)
    }
}
