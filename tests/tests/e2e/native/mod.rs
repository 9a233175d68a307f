//! A consumer cannot tell that a migration happened, since the broker's own record of each message moves.

mod deadlines;
mod shovels;
mod twins;

use quorate_tests::Launch;

/// The coordinator's flags for each way of draining a queue.
fn browsing() -> Launch {
    Launch::new()
}

fn consuming() -> Launch {
    Launch::new().flag("--browse-limit", "1B")
}

/// A run's options for each way of refilling one.
const SPOOL: [&str; 2] = ["--staging", "spool"];
const QUEUE: [&str; 2] = ["--staging", "queue"];
const EARLY: [&str; 2] = ["--reopen", "early"];
