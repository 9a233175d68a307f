//! Each of the engine's calls as a request to the probe.

use std::collections::BTreeMap;
use std::path::PathBuf;

use async_trait::async_trait;
use quorate_core::model::PROBE_ABILITIES;
use quorate_core::{Fault, Observation, Result};
use quorate_engine::broker::{Broker, Channel, Consumer, Look, OwnMessage, Place, Publisher, Reader, Window};
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::{Exchange, Fence, FenceChange, Inventory, NodeHealth};
use quorate_service::settings::Credentials;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::channel::QueueChannel;
use crate::labels::{Label, Labels};
use crate::node::Node;
use crate::own::{self, PLUG_HEADER};
use crate::publisher::QueuePublisher;
use crate::reader::QueueReader;

/// A cluster, as reached from inside the node beside this process.
#[derive(Clone)]
pub struct Probe {
    node: Node,
    labels: Labels,
}

impl Probe {
    /// Loads the probe in the background, and again whenever the node restarts.
    pub fn start(rabbitmqctl: PathBuf, credentials: Credentials) -> Self {
        let node = Node::attach(rabbitmqctl, credentials);
        Self { labels: Labels::start(node.clone()), node }
    }

    /// Resolves once the node turns out to run RabbitMQ 4 or later, after which every call fails.
    pub async fn until_unsupported(&self) {
        self.node.until_unsupported().await;
    }

    async fn order(&self, request: Value) -> Result<()> {
        self.node.ask::<IgnoredAny>(request).await.map(drop)
    }

    async fn open_channel(&self, at: Place<'_>) -> Result<QueueChannel> {
        self.node.open_session(at, json!({"op": "channel"})).await.map(QueueChannel)
    }
}

fn observation(Look { at, evict, barrier, ledger, exchanges }: &Look<'_>) -> Value {
    let mut request = json!({
        "op": "take_over",
        "vhost": at.vhost,
        "queue": at.queue,
        "evict": evict.then_some(at.key),
        "barrier": barrier,
        "ledger": ledger,
    });
    if let Some(exchanges) = exchanges {
        request["exchanges"] = json!(exchanges);
    }
    request
}

#[async_trait]
impl Broker for Probe {
    async fn node(&self) -> Result<String> {
        self.node.name().await
    }

    async fn health(&self) -> Result<NodeHealth> {
        Ok(self.node.ask_logged_in(json!({"op": "health"})).await?.0)
    }

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        let request = json!({"op": "inventory", "vhost": vhost, "other_vhosts": other_vhosts});
        Ok(Inventory { abilities: Some(PROBE_ABILITIES), ..self.node.ask_logged_in(request).await?.0 })
    }

    async fn observe(&self, look: Look<'_>) -> Result<Observation> {
        self.node.ask(observation(&look)).await
    }

    async fn audit(&self, vhost: &str, looks: &[Look<'_>]) -> Result<Vec<Observation>> {
        #[derive(Deserialize)]
        struct Audit {
            queues: Vec<Observation>,
        }
        let queues: Vec<_> = looks.iter().map(observation).collect();
        Ok(self.node.ask::<Audit>(json!({"op": "audit", "vhost": vhost, "queues": queues})).await?.queues)
    }

    async fn expired_messages(&self) -> Result<BTreeMap<String, u64>> {
        self.node.ask(json!({"op": "expired"})).await
    }

    async fn require_one_cluster(&self) -> Result<()> {
        self.order(json!({"op": "one_cluster"})).await
    }

    async fn change_fence(&self, change: &FenceChange) -> Result<()> {
        let mut request = match &change.action {
            Some(Action::Refuse(_)) => json!({"op": "refuse"}),
            Some(Action::Close(keep_alive)) => json!({"op": "close", "keep_alive": keep_alive.queues}),
            Some(Action::Lift(limits)) => {
                json!({"op": "lift", "max_connections": limits.max_connections, "max_queues": limits.max_queues})
            }
            Some(Action::DefaultQueueType(name)) => json!({"op": "default_queue_type", "type": name}),
            // The fence does not keep the probe out.
            Some(Action::Enter(_)) => return Ok(()),
            None => return Err(Fault::Refused("the fence change names no action".into())),
        };
        request["vhost"] = change.vhost.as_str().into();
        request["broker"] = (change.fence() == Fence::Broker).into();
        self.order(request).await
    }

    async fn label(&self, at: Place<'_>, label: &str, counted: bool) -> Result<()> {
        self.labels.write(Label { vhost: at.vhost.into(), queue: at.queue.into(), label: label.into(), counted }).await
    }

    async fn remove_orphans(&self, at: Place<'_>) -> Result<()> {
        self.order(json!({"op": "remove_orphans", "vhost": at.vhost, "queue": at.queue})).await
    }

    async fn restore_ring(&self, vhost: &str, exchange: &Exchange) -> Result<()> {
        self.order(json!({"op": "restore_ring", "vhost": vhost, "exchange": exchange})).await
    }

    async fn forget(&self, _run: &str) -> Result<()> {
        self.order(json!({"op": "forget"})).await
    }

    async fn channel(&self, at: Place<'_>) -> Result<Box<dyn Channel>> {
        Ok(Box::new(self.open_channel(at).await?))
    }

    async fn browse(&self, at: Place<'_>) -> Result<Box<dyn Reader>> {
        Ok(Box::new(QueueReader::new(self.node.open_session(at, json!({"op": "browse"})).await?)))
    }

    async fn consume(&self, at: Place<'_>, prefetch: u16, ledger: &str) -> Result<Box<dyn Consumer>> {
        // The broker reads a prefetch of 0 as no limit.
        let request = json!({"op": "consume", "prefetch": prefetch.max(1), "ledger": {"name": ledger, "start": 0}});
        Ok(Box::new(QueueReader::new(self.node.open_session(at, request).await?)))
    }

    async fn publish(&self, at: Place<'_>, window: Window, ledger: Option<(&str, u64)>) -> Result<Box<dyn Publisher>> {
        let ledger = ledger.map(|(name, start)| json!({"name": name, "start": start}));
        let link = self.node.open_session(at, json!({"op": "publish", "ledger": ledger})).await?;
        Ok(Box::new(QueuePublisher::new(link, window)))
    }

    fn encode(&self, message: OwnMessage<'_>) -> Vec<u8> {
        own::encode(message)
    }

    async fn may_be_plugged(&self, at: Place<'_>) -> Result<bool> {
        #[derive(Deserialize)]
        struct Answer {
            answer: bool,
        }
        let request = json!({"op": "may_be_plugged", "vhost": at.vhost, "queue": at.queue, "header": PLUG_HEADER});
        Ok(self.node.ask::<Answer>(request).await?.answer)
    }

    async fn unplug(&self, at: Place<'_>) -> Result<()> {
        self.open_channel(at).await?.order(json!({"op": "unplug", "header": PLUG_HEADER})).await
    }

    async fn mark_redelivered(&self, at: Place<'_>, messages: u16) -> Result<()> {
        if messages == 0 {
            return Ok(());
        }
        self.open_channel(at).await?.order(json!({"op": "mark_redelivered", "messages": messages})).await
    }
}
