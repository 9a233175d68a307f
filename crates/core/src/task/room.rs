//! How much may go into a queue that has a length limit.
//!
//! A backlog fits its queue, or the plan would be blocked. With repeats or newer messages beside it, it may not, and a
//! full queue drops its oldest message for each that it takes.

use quorate_proto::v1::{Depth, Queue};

use super::{Task, verify};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Room {
    pub messages: u64,
    /// Of bodies. None if the whole stage fits.
    pub bytes: Option<u64>,
}

pub(super) fn has_length_limit(queue: &Queue) -> bool {
    ["max-length", "max-length-bytes"].iter().any(|key| verify::setting(queue, key).is_some())
}

impl Task {
    pub(super) fn room(&self, queue: Option<&Queue>, depth: Depth) -> Room {
        let has_repeats_in_stage = self.manifest.possibly_repeated > 0;
        let may_overflow = has_repeats_in_stage || self.possibly_repeated > 0 || self.may_be_used();
        let left = |key, used| Some(verify::setting(queue.filter(|_| may_overflow)?, key)?.saturating_sub(used));
        // The size of a stage with repeats is an estimate.
        let may_not_fit = |&bytes: &u64| has_repeats_in_stage || bytes < self.manifest.bytes;
        let messages = left("max-length", depth.ready).unwrap_or(u64::MAX);
        match left("max-length-bytes", depth.ready_bytes).filter(may_not_fit) {
            // A message's size is known only roughly, but each has been in the queue before.
            Some(_) if depth.ready == 0 => Room { messages: messages.min(1), bytes: None },
            bytes => Room { messages, bytes },
        }
    }
}
