//! What a broker shows of one queue.

use quorate_proto::v1::{Binding, Depth, Queue};
use serde::Deserialize;

use crate::fault::{Fault, Result};

/// One queue's exact state, and the settings that bear on moving it.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Observation {
    /// None when there is no such queue.
    pub queue: Option<Queue>,
    /// Empty when the queue has none.
    #[serde(default)]
    pub label: String,
    /// The running nodes that lack their member of a quorum queue. Read only in an audit, and of a silent queue.
    #[serde(default)]
    pub absent_members: Vec<String>,
    /// Read only when exchanges were asked about.
    #[serde(default)]
    pub bindings: Vec<Binding>,
    pub missing_exchanges: Vec<String>,
    pub ledger: Option<Ledger>,
    pub consumer_timeout_ms: Option<u64>,
    pub default_queue_type: String,
    /// Whether a quorum queue drops a message after some returns, unless it is told not to.
    #[serde(default)]
    pub limits_deliveries: bool,
    /// How many members a new quorum queue gets by default. None where only the plan knows.
    pub quorum_group_size: Option<usize>,
    pub nodes: usize,
    pub running_nodes: Vec<String>,
    pub partitioned: bool,
    /// Whether the fence is up, and has been since it was last raised.
    pub fenced: bool,
}

/// The broker's count of how far a consumer or a publisher got. It outlives an agent, and is lost with its node. A
/// count of acknowledgements is lost with the queue's leader too.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Ledger {
    pub position: u64,
    /// If not, the position is a lower bound.
    pub exact: bool,
}

impl Observation {
    pub fn is_classic(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.r#type == "classic")
    }

    /// Whether so many of a quorum queue's members are gone that it can never have a leader.
    pub fn is_dead(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| 2 * self.absent_members.len() > queue.replicas.len())
    }

    /// None when there is no such queue. A queue that does not answer is an error, never an empty one.
    pub fn depth(&self) -> Result<Option<Depth>> {
        let silent = |queue: &Queue| {
            Fault::Unavailable(match self.is_dead() {
                true => format!("{:?} has lost its members: restart their nodes, or delete it", queue.name),
                false => format!("the queue's leader, {}, does not answer", queue.leader),
            })
        };
        self.queue.as_ref().map(|queue| queue.depth.ok_or_else(|| silent(queue))).transpose()
    }
}
