//! The time of day in a simulation. It goes by the paused clock of this thread's runtime.

use std::cell::Cell;

use pbjson_types::Timestamp;
use tokio::time::Instant;

/// When every simulation begins, in milliseconds since 1970.
pub const DAWN_MS: u64 = 1_800_000_000_000;

thread_local! {
    static DAWN: Cell<Option<Instant>> = const { Cell::new(None) };
}

pub fn reset() {
    DAWN.set(Some(Instant::now()));
}

pub fn now_ms() -> u64 {
    DAWN_MS + DAWN.get().map_or(0, |dawn| dawn.elapsed().as_millis() as u64)
}

pub fn now() -> Timestamp {
    let now = now_ms();
    Timestamp { seconds: (now / 1000) as i64, nanos: (now % 1000 * 1_000_000) as i32 }
}
