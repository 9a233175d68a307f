//! Named points at which tests stop or break a process. They compile to nothing without the `failpoints` feature.

/// The coordinator's points that any run with a backlog passes.
pub const COORDINATOR: [&str; 16] = [
    "coordinator.prepared",
    "coordinator.fenced",
    "coordinator.planned",
    "coordinator.drain.before",
    "coordinator.drain.after",
    "coordinator.swap.before",
    "coordinator.swap.after",
    "coordinator.refill.before",
    "coordinator.refill.after",
    "coordinator.release.before",
    "coordinator.release.after",
    "coordinator.clean.before",
    "coordinator.clean.after",
    "coordinator.audited",
    "coordinator.verified",
    "coordinator.reopened",
];

/// The agent's points that any move of a backlog passes.
pub const AGENT: [&str; 13] = [
    "agent.channel.opening",
    "agent.drain.chunk",
    "agent.drain.synced",
    "agent.drain.end",
    "agent.swap.proved",
    "agent.swap.deleted",
    "agent.swap.declared",
    "agent.swap.bound",
    "agent.swap.labelled",
    "agent.refill.chunk",
    "agent.refill.end",
    "agent.release.end",
    "agent.clean.end",
];

/// The points that a command with no agents passes as it gets back in through the fence.
pub const ENTRY: [&str; 6] =
    ["entry.saved", "entry.withdrawn", "entry.raised", "entry.connected", "entry.lowered", "entry.closed"];

/// Whether the point is set to `return`. Other actions, such as `sleep`, take place here.
#[cfg(feature = "failpoints")]
pub fn fires(name: &str) -> bool {
    use std::sync::LazyLock;

    static CONFIGURED: LazyLock<Vec<String>> = LazyLock::new(|| {
        // Dropping the scenario would clear its points.
        std::mem::forget(fail::FailScenario::setup());
        fail::list().into_iter().map(|(name, _)| name).collect()
    });
    if !CONFIGURED.iter().any(|configured| configured == name) {
        return false;
    }
    tracing::warn!("failpoint {name}");
    tokio::task::block_in_place(|| fail::eval(name, |_| ()).is_some())
}

#[cfg(not(feature = "failpoints"))]
pub fn fires(_name: &str) -> bool {
    false
}

/// Ends the process as `kill -9` would, if the point fires.
pub fn crash_at(name: &str) {
    if fires(name) {
        std::process::abort();
    }
}
