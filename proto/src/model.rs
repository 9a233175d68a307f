//! Small rules about the generated types that both sides rely on.

use crate::v1::{Depth, Manifest, Run, RunStatus};

/// AMQP's limit on a name.
const MAX_NAME_BYTES: usize = 255;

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

impl Depth {
    pub fn messages(&self) -> u64 {
        self.ready + self.unacknowledged
    }

    pub fn bytes(&self) -> u64 {
        self.ready_bytes + self.unacknowledged_bytes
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
