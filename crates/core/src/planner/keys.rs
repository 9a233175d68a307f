//! The keys of a policy, by what they are about.

use std::collections::BTreeMap;

use quorate_proto::v1::Value;

pub type Definition = BTreeMap<String, Value>;

pub const STREAM_KEYS: [&str; 3] = ["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
/// Keys about where and how messages are stored, or about exchanges only.
const UNSEEN_BY_CLIENTS: [&str; 9] = [
    "queue-mode",
    "queue-version",
    "queue-master-locator",
    "queue-leader-locator",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "target-group-size",
    "stream-filter-size-bytes",
    "alternate-exchange",
];

pub fn is_mirroring(key: &str) -> bool {
    key.starts_with("ha-")
}

/// Whether clients can tell that a queue has this key. A plugin's keys are assumed to matter.
pub fn is_behaviour(key: &str) -> bool {
    !is_mirroring(key) && !UNSEEN_BY_CLIENTS.contains(&key) && !STREAM_KEYS.contains(&key)
}
