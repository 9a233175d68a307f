//! Small rules about the generated types.

use std::time::Duration;

use pbjson_types::Timestamp;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{
    Abilities, Argument, Depth, Entry, Halted, Manifest, Move, MoveEvent, Run, RunStatus, Value, value,
};

/// AMQP's limit on a name.
const MAX_NAME_BYTES: usize = 255;

/// What the agents' adapter can do. A check of a definitions file plans for it too.
pub const PROBE_ABILITIES: Abilities = Abilities {
    keeps_messages_whole: true,
    keeps_bindings_whole: true,
    browses: true,
    restores_rings: true,
    keeps_queues_alive: true,
    suspends_listeners: true,
    counts_quorum_queues: true,
    counts_expiries: true,
    sees_inside: true,
    needs_no_internals: false,
    shares_fence: false,
};

/// What the adapter over AMQP and the management API can do.
pub const AMQP_ABILITIES: Abilities = Abilities {
    keeps_messages_whole: false,
    keeps_bindings_whole: false,
    browses: false,
    restores_rings: false,
    keeps_queues_alive: false,
    suspends_listeners: false,
    counts_quorum_queues: false,
    counts_expiries: false,
    sees_inside: false,
    needs_no_internals: true,
    shares_fence: false,
};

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

/// The broker memory that so many messages, with so many bytes of bodies, take while they are unacknowledged.
pub fn memory_cost(messages: u64, bytes: u64) -> u64 {
    bytes.saturating_add(messages.saturating_mul(1024))
}

pub fn text_argument(name: &str, text: &str) -> Argument {
    argument(
        name,
        value::Kind::Text(text.into()),
        &[b"S", &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat(),
    )
}

pub fn integer_argument(name: &str, number: i64) -> Argument {
    argument(name, value::Kind::Integer(number), &[&b"l"[..], &number.to_be_bytes()].concat())
}

/// `field` is the value as AMQP sends it.
fn argument(name: &str, kind: value::Kind, field: &[u8]) -> Argument {
    let encoded = [&[name.len() as u8], name.as_bytes(), field].concat();
    Argument { name: name.into(), value: Some(Value { kind: Some(kind) }), encoded, term: Vec::new() }
}

/// A time before 1970 reads as that year's start.
pub fn since_1970(at: Timestamp) -> Duration {
    Duration::new(at.seconds.try_into().unwrap_or(0), at.nanos.try_into().unwrap_or(0))
}

pub fn halted(reason: impl Into<String>) -> Event {
    Event::Halted(Halted { reason: reason.into(), blockers: Vec::new() })
}

pub fn entry(epoch: u64, at: Timestamp, event: Event) -> Entry {
    Entry { epoch, at: Some(at), event: Some(event) }
}

pub fn queue_event(queue: &str, kind: Kind) -> Event {
    Event::Queue(MoveEvent { queue: queue.into(), kind: Some(kind) })
}

/// Messages, in a queue or in a stage.
pub trait Backlog {
    fn messages(&self) -> u64;
    /// Of their bodies.
    fn bytes(&self) -> u64;
}

impl Backlog for Depth {
    fn messages(&self) -> u64 {
        self.ready + self.unacknowledged
    }

    fn bytes(&self) -> u64 {
        self.ready_bytes + self.unacknowledged_bytes
    }
}

impl Backlog for Manifest {
    fn messages(&self) -> u64 {
        self.segments.iter().map(|segment| segment.messages).sum()
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }
}

pub trait MoveRules {
    /// Whether the queue keeps its type, and moves only because of the queues that it feeds.
    fn is_rebuild(&self) -> bool;
}

impl MoveRules for Move {
    fn is_rebuild(&self) -> bool {
        self.source.as_ref().map(|source| &source.r#type) == self.target.as_ref().map(|target| &target.r#type)
    }
}

pub trait RunRules {
    /// Whether nothing more happens to the run until someone asks.
    fn has_stopped(&self) -> bool;
}

impl RunRules for Run {
    fn has_stopped(&self) -> bool {
        !matches!(self.status(), RunStatus::Pending | RunStatus::InProgress)
    }
}
