//! How long to wait between tries. When to give up is the caller's to say.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(1);

pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(FIRST)
    }
}

impl Backoff {
    /// Each is twice as long as the one before, up to a second.
    pub fn next_wait(&mut self) -> Duration {
        let next = LONGEST.min(self.0 * 2);
        std::mem::replace(&mut self.0, next)
    }
}
