//! Each of the engine's calls, by AMQP and the management API.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;
use quorate_core::{Fault, Observation, Result};
use quorate_engine::broker::{Broker, Channel, Consumer, Look, OwnMessage, Place, Publisher, Reader, Window};
use quorate_proto::v1::{Exchange, FenceChange, Inventory, NodeHealth};

use crate::adapter::Adapter;
use crate::messages::consumer::QueueConsumer;
use crate::messages::publisher::QueuePublisher;
use crate::observe::observe;
use crate::topology::QueueChannel;
use crate::{barrier, head, labels, own, view};

/// Each takes a channel.
const OBSERVATIONS_AT_ONCE: usize = 32;

/// The cluster, with new queues led by one of its nodes.
struct NodeHandle {
    adapter: Arc<Adapter>,
    node: String,
}

impl Adapter {
    pub fn node(self: &Arc<Self>, name: &str) -> Arc<dyn Broker> {
        Arc::new(NodeHandle { adapter: self.clone(), node: name.into() })
    }
}

fn only_agents_can(what: &str) -> Fault {
    Fault::Refused(format!("only agents can {what}"))
}

#[async_trait]
impl Broker for NodeHandle {
    async fn node(&self) -> Result<String> {
        Ok(self.node.clone())
    }

    async fn health(&self) -> Result<NodeHealth> {
        Ok(self.adapter.survey.health(&self.node).await?)
    }

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        let mut inventory = self.adapter.survey.inventory(vhost, other_vhosts).await?;
        // The plan behind the fence needs the depths of quorum queues as they are now.
        if let Some(session) = self.adapter.open_session(vhost).await {
            let queues = inventory.vhost.iter_mut().flat_map(|vhost| &mut vhost.queues);
            let mut queues: Vec<_> = queues.filter(|queue| queue.r#type == "quorum").collect();
            for queues in queues.chunks_mut(OBSERVATIONS_AT_ONCE) {
                let looks: Vec<_> = queues.iter().map(|it| Place { vhost, queue: &it.name, key: "" }.look()).collect();
                let seen = try_join_all(looks.iter().map(|look| observe(&session, look))).await?;
                for (queue, seen) in queues.iter_mut().zip(seen) {
                    let ready_bytes = queue.depth.map_or(0, |depth| depth.ready_bytes + depth.unacknowledged_bytes);
                    queue.depth = seen.queue.and_then(|seen| seen.depth);
                    queue.depth.iter_mut().for_each(|depth| depth.ready_bytes = ready_bytes);
                    queue.bytes_unknown = ready_bytes == 0 && queue.depth.is_some_and(|depth| depth.ready > 0);
                }
            }
        }
        Ok(inventory)
    }

    async fn observe(&self, look: Look<'_>) -> Result<Observation> {
        observe(&*self.adapter.session(look.at.vhost).await?, &look).await
    }

    async fn audit(&self, vhost: &str, looks: &[Look<'_>]) -> Result<Vec<Observation>> {
        let session = self.adapter.session(vhost).await?;
        if let Some(look) = looks.first() {
            barrier::pass_on_every_node(&session.management, look.at).await?;
        }
        session.until_all_is_saved().await;
        drop(session.views.change().await);
        let mut seen = Vec::new();
        for looks in looks.chunks(OBSERVATIONS_AT_ONCE) {
            seen.extend(try_join_all(looks.iter().map(|look| observe(&session, look))).await?);
        }
        Ok(seen)
    }

    /// The management API does not show them.
    async fn expired_messages(&self) -> Result<BTreeMap<String, u64>> {
        Ok(BTreeMap::new())
    }

    async fn require_one_cluster(&self) -> Result<()> {
        match view::nodes(&self.adapter.management).await?.iter().all(|node| node.partitions.is_empty()) {
            true => Ok(()),
            false => Err(Fault::unavailable("the cluster is partitioned: restart the nodes of one side")),
        }
    }

    async fn change_fence(&self, change: &FenceChange) -> Result<()> {
        self.adapter.change_fence(change).await
    }

    async fn label(&self, at: Place<'_>, label: &str, counted: bool) -> Result<()> {
        labels::write(&*self.adapter.session(at.vhost).await?, at, label, counted).await
    }

    /// They cannot be reached from outside. But those of a queue that was just deleted are about to end by themselves.
    async fn remove_orphans(&self, at: Place<'_>) -> Result<()> {
        self.adapter.session(at.vhost).await?.until_members_have_ended(at.queue).await;
        Ok(())
    }

    async fn restore_ring(&self, _: &str, _: &Exchange) -> Result<()> {
        Err(only_agents_can("restore a consistent-hash ring"))
    }

    async fn forget(&self, run: &str) -> Result<()> {
        self.adapter.forget(run).await
    }

    async fn channel(&self, at: Place<'_>) -> Result<Box<dyn Channel>> {
        Ok(Box::new(QueueChannel::open(self.adapter.session(at.vhost).await?, at, &self.node).await?))
    }

    async fn browse(&self, _: Place<'_>) -> Result<Box<dyn Reader>> {
        Err(only_agents_can("read a queue without consuming it"))
    }

    async fn consume(&self, at: Place<'_>, prefetch: u16, ledger: &str) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(QueueConsumer::open(self.adapter.session(at.vhost).await?, at, prefetch, ledger).await?))
    }

    async fn publish(&self, at: Place<'_>, window: Window, ledger: Option<(&str, u64)>) -> Result<Box<dyn Publisher>> {
        Ok(Box::new(QueuePublisher::open(self.adapter.session(at.vhost).await?, at, window, ledger).await?))
    }

    fn encode(&self, message: OwnMessage<'_>) -> Vec<u8> {
        own::encode(message)
    }

    /// Nothing can peek at a head from outside.
    async fn may_be_plugged(&self, at: Place<'_>) -> Result<bool> {
        Ok(!self.adapter.session(at.vhost).await?.memory().unplugged.contains(at.queue))
    }

    async fn unplug(&self, at: Place<'_>) -> Result<()> {
        let session = self.adapter.session(at.vhost).await?;
        head::unplug(&session.connections.control, at).await?;
        // It waits until the queue has applied the acknowledgement, or has its head back.
        observe(&session, &Look { evict: true, ..at.look() }).await?.depth()?;
        session.memory().unplugged.insert(at.queue.into());
        Ok(())
    }

    async fn mark_redelivered(&self, at: Place<'_>, messages: u16) -> Result<()> {
        head::mark_redelivered(&self.adapter.session(at.vhost).await?.connections.control, at, messages).await
    }
}
