//! All that the engine asks of RabbitMQ. Every call is safe to repeat, and may have taken effect although it failed.
//!
//! Unless a call says otherwise, it fails with `NotFound` if the virtual host is gone, with `Refused` if the broker
//! would refuse it again, and else with `Unavailable`.

mod messages;
mod window;

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::{Observation, Result};
use quorate_proto::v1::{Binding, Declaration, Exchange, FenceChange, Inventory, NodeHealth};

pub use self::messages::{Batch, Consumer, OwnMessage, Piece, Publisher, Reader};
pub use self::window::{Unconfirmed, Window};

/// A cluster, as reached through one of its nodes.
#[async_trait]
pub trait Broker: Send + Sync {
    /// The name of the node through which the cluster is reached.
    async fn node(&self) -> Result<String>;

    /// What the broker knows of that node. Fails with `Login` if Quorate's login is refused.
    async fn health(&self) -> Result<NodeHealth>;

    /// All but the nodes and what only a coordinator knows. It states this adapter's abilities.
    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory>;

    async fn observe(&self, look: Look<'_>) -> Result<Observation>;

    /// Makes queues of one virtual host durable, and observes them as all running nodes agree on them.
    async fn audit(&self, vhost: &str, looks: &[Look<'_>]) -> Result<Vec<Observation>>;

    /// Each running node's count of the messages that have expired since it started.
    async fn expired_messages(&self) -> Result<BTreeMap<String, u64>>;

    /// Fails in a partition, also one that this node has not heard of yet.
    async fn require_one_cluster(&self) -> Result<()>;

    /// Durable when it returns. Lifting the fence of a virtual host that is gone succeeds.
    async fn change_fence(&self, change: &FenceChange) -> Result<()>;

    /// Marks whichever queue has the name now, so that it can be told from a later one. Returns once the queue, its
    /// bindings and the label are durable. With `counted`, an exact ledger of the label's name starts at 0.
    async fn label(&self, at: Place<'_>, label: &str, counted: bool) -> Result<()>;

    /// Removes Raft members of this name that belong to no queue.
    async fn remove_orphans(&self, at: Place<'_>) -> Result<()>;

    /// Puts a consistent-hash exchange's ring back in order, once all of its owners are bound again.
    async fn restore_ring(&self, vhost: &str, exchange: &Exchange) -> Result<()>;

    /// Drops the ledgers, and whatever else the adapter has kept for a run that has ended.
    async fn forget(&self, run: &str) -> Result<()>;

    /// A channel that the fence neither refuses nor closes. So are those of the calls below.
    async fn channel(&self, at: Place<'_>) -> Result<Box<dyn Channel>>;

    /// Reads a mirrored queue that this node leads, and takes nothing from it. The reader may end early, or give
    /// nothing, where what it would give is not what a consumer would get.
    async fn browse(&self, at: Place<'_>) -> Result<Box<dyn Reader>>;

    /// Consumes from the head. The ledger counts, from 0, the acknowledgements that the queue has applied.
    async fn consume(&self, at: Place<'_>, prefetch: u16, ledger: &str) -> Result<Box<dyn Consumer>>;

    /// Puts messages into whichever queue has the name now, and into no other. The ledger, if any, has a name and a
    /// start, and counts on from there the messages that the queue has taken.
    async fn publish(&self, at: Place<'_>, window: Window, ledger: Option<(&str, u64)>) -> Result<Box<dyn Publisher>>;

    /// The pieces of one of Quorate's own messages, for a publisher.
    fn encode(&self, message: OwnMessage<'_>) -> Vec<u8>;

    /// False only when the queue's head is certainly not a plug. It changes nothing.
    async fn may_be_plugged(&self, at: Place<'_>) -> Result<bool>;

    /// Removes the head of a queue that is not empty, if it is a plug. Any other head stays where it is.
    async fn unplug(&self, at: Place<'_>) -> Result<()>;

    /// Has up to so many messages at the head marked as redelivered. They come back in order, but not always at once.
    async fn mark_redelivered(&self, at: Place<'_>, messages: u16) -> Result<()>;
}

/// Works on the queue of one place. After a failure it is of no further use. Dropping it closes it.
#[async_trait]
pub trait Channel: Send {
    /// With exactly the declaration's arguments, and led by this node. Fails with `Stale` if another kind of queue
    /// has the name. It deals with orphaned members, and is `Refused` if another queue has its internal name.
    async fn declare_queue(&mut self, declaration: &Declaration) -> Result<()>;

    /// A missing queue is no error. With `if_empty`, for a classic queue only, fails with `Stale` if it holds a ready
    /// message.
    async fn delete_queue(&mut self, if_empty: bool) -> Result<()>;

    async fn purge_queue(&mut self) -> Result<()>;

    /// Binds the queue, whatever destination the bindings name.
    async fn bind(&mut self, bindings: &[&Binding]) -> Result<()>;

    /// Declares a transient exchange and binds it as these bind the queue, which keeps auto-delete sources alive.
    async fn bind_placeholder(&mut self, exchange: &str, like: &[&Binding]) -> Result<()>;

    /// A missing exchange is no error.
    async fn delete_exchange(&mut self, exchange: &str) -> Result<()>;

    /// Fetches the body of an `OwnMessage::Record` from the head, with its tag, and leaves it unacknowledged.
    async fn get_record(&mut self) -> Result<Option<(u64, Bytes)>>;

    /// Gives back a record. It returns before the queue has it.
    async fn requeue(&mut self, tag: u64) -> Result<()>;

    /// Returns once the broker has applied everything and the channel is gone.
    async fn close(self: Box<Self>) -> Result<()>;
}

/// A queue's name, and the move that works on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place<'a> {
    pub vhost: &'a str,
    pub queue: &'a str,
    /// Lets a later try of the move, on any node, end the channels that were opened for this one.
    pub key: &'a str,
}

/// A request for an observation.
#[derive(Clone, Debug, Default)]
pub struct Look<'a> {
    pub at: Place<'a>,
    /// Whether to end the move's channels first, on every node, and let what they had sent land.
    pub evict: bool,
    /// Whether to wait for publishes on their way into a quorum queue, and to fetch the ledger from any other node.
    pub barrier: bool,
    /// The name of the ledger to read, if any.
    pub ledger: Option<String>,
    /// Asks for the queue's bindings, and which of these exchanges are missing.
    pub exchanges: Option<Vec<&'a str>>,
}

impl<'a> Place<'a> {
    /// A look that changes nothing.
    pub fn look(self) -> Look<'a> {
        Look { at: self, ..Look::default() }
    }
}
