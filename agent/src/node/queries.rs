//! What the probe can be asked, with its answers' types.

use std::collections::BTreeMap;

use quorate_proto::v1::{Binding, Depth, Exchange, Fence, FenceChange, Inventory, Queue, fence_change::Action};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::Probe;
use crate::fault::{Fault, Result};

/// One queue's exact state, and the settings that bear on moving it.
#[derive(Debug, Deserialize)]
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
    pub max_message_size: u64,
    pub quorum_group_size: usize,
    pub nodes: usize,
    pub running_nodes: Vec<String>,
    pub partitioned: bool,
    /// Whether the fence is up, and has been since it was last raised.
    pub fenced: bool,
}

/// How far the last channel that kept this ledger got.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Ledger {
    pub position: u64,
    /// If not, the position is a lower bound.
    pub exact: bool,
}

/// A request for an observation.
#[derive(Default, Serialize)]
pub struct TakeOver<'a> {
    pub vhost: &'a str,
    pub queue: &'a str,
    /// The key of the channels to end first.
    pub evict: Option<&'a str>,
    pub ledger: String,
    /// Whether to wait for publishes that may still be on their way into a quorum queue.
    pub barrier: bool,
    /// Asks for the queue's bindings, and which of these exchanges are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchanges: Option<Vec<&'a str>>,
}

#[derive(Serialize)]
pub struct Label {
    pub vhost: String,
    pub queue: String,
    pub label: String,
    /// Whether to start a ledger of that name.
    pub counted: bool,
}

#[derive(Deserialize)]
struct Answer {
    answer: bool,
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

impl Probe {
    pub async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        Ok(self.ask_logged_in(json!({"op": "inventory", "vhost": vhost, "other_vhosts": other_vhosts})).await?.0)
    }

    pub async fn observe(&self, vhost: &str, queue: &str) -> Result<Observation> {
        self.take_over(TakeOver { vhost, queue, ..TakeOver::default() }).await
    }

    pub async fn take_over(&self, request: TakeOver<'_>) -> Result<Observation> {
        let mut request = json!(request);
        request["op"] = "take_over".into();
        self.ask(request).await
    }

    /// Makes the queues durable, and observes them as all nodes agree on them.
    pub async fn audit(&self, vhost: &str, queues: &[TakeOver<'_>]) -> Result<Vec<Observation>> {
        #[derive(Deserialize)]
        struct Audit {
            queues: Vec<Observation>,
        }
        Ok(self.ask::<Audit>(json!({"op": "audit", "vhost": vhost, "queues": queues})).await?.queues)
    }

    /// Returns once the queues, their bindings and the labels are durable.
    pub async fn label(&self, labels: &[Label]) -> Result<()> {
        self.order(json!({"op": "label", "labels": labels})).await
    }

    /// Removes Raft members of this name that belong to no queue.
    pub async fn remove_orphans(&self, vhost: &str, queue: &str) -> Result<()> {
        self.order(json!({"op": "remove_orphans", "vhost": vhost, "queue": queue})).await
    }

    /// False only when the queue's head certainly lacks this header.
    pub async fn may_be_plugged(&self, vhost: &str, queue: &str, header: &str) -> Result<bool> {
        let request = json!({"op": "may_be_plugged", "vhost": vhost, "queue": queue, "header": header});
        Ok(self.ask::<Answer>(request).await?.answer)
    }

    pub async fn all_nodes_run(&self) -> Result<bool> {
        Ok(self.ask::<Answer>(json!({"op": "all_running"})).await?.answer)
    }

    /// Fails in a partition, also one that this node has not heard of yet.
    pub async fn require_one_cluster(&self) -> Result<()> {
        self.order(json!({"op": "one_cluster"})).await
    }

    /// Each running node's count of expired messages.
    pub async fn expired_messages(&self) -> Result<BTreeMap<String, u64>> {
        self.ask(json!({"op": "expired"})).await
    }

    pub async fn restore_ring(&self, vhost: &str, exchange: &Exchange) -> Result<()> {
        self.order(json!({"op": "restore_ring", "vhost": vhost, "exchange": exchange})).await
    }

    pub async fn forget_ledgers(&self) -> Result<()> {
        self.order(json!({"op": "forget"})).await
    }

    pub async fn change_fence(&self, change: &FenceChange) -> Result<()> {
        let mut request = match &change.action {
            Some(Action::Refuse(_)) => json!({"op": "refuse"}),
            Some(Action::Close(keep_alive)) => json!({"op": "close", "keep_alive": keep_alive.queues}),
            Some(Action::Lift(limits)) => {
                json!({"op": "lift", "max_connections": limits.max_connections, "max_queues": limits.max_queues})
            }
            Some(Action::DefaultQueueType(name)) => json!({"op": "default_queue_type", "type": name}),
            None => return Err(Fault::Refused("the fence change names no action".into())),
        };
        request["vhost"] = change.vhost.as_str().into();
        request["broker"] = (change.fence() == Fence::Broker).into();
        self.order(request).await
    }

    async fn order(&self, request: Value) -> Result<()> {
        self.ask::<IgnoredAny>(request).await.map(drop)
    }
}
