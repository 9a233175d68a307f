//! The time of day. Waits and deadlines go by the runtime's clock instead.

use std::time::{SystemTime, UNIX_EPOCH};

use pbjson_types::Timestamp;

/// `now`, or a simulation's own.
pub type Clock = fn() -> Timestamp;

pub fn now() -> Timestamp {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Timestamp { seconds: elapsed.as_secs() as i64, nanos: elapsed.subsec_nanos() as i32 }
}
