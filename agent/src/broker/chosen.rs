//! Passes each call to the adapter that suits the node. An agent serves its journals and spools before it knows which.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use quorate_core::{Fault, Observation, Result};
use quorate_engine::broker::{Broker, Channel, Consumer, Look, OwnMessage, Place, Publisher, Reader, Window};
use quorate_proto::v1::{Exchange, FenceChange, Inventory, NodeHealth};
use tokio::sync::watch;

/// None until the first try to reach the node has ended.
pub type Choice = Option<Result<Arc<dyn Broker>>>;

pub struct Chosen(pub(super) watch::Receiver<Choice>);

impl Chosen {
    async fn get(&self) -> Result<Arc<dyn Broker>> {
        let choice = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|choice| choice.clone());
        choice.unwrap_or_else(|| Err(Fault::unavailable("the agent is stopping")))
    }
}

#[async_trait]
impl Broker for Chosen {
    async fn node(&self) -> Result<String> {
        self.get().await?.node().await
    }

    async fn health(&self) -> Result<NodeHealth> {
        self.get().await?.health().await
    }

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        self.get().await?.inventory(vhost, other_vhosts).await
    }

    async fn observe(&self, look: Look<'_>) -> Result<Observation> {
        self.get().await?.observe(look).await
    }

    async fn audit(&self, vhost: &str, looks: &[Look<'_>]) -> Result<Vec<Observation>> {
        self.get().await?.audit(vhost, looks).await
    }

    async fn expired_messages(&self) -> Result<BTreeMap<String, u64>> {
        self.get().await?.expired_messages().await
    }

    async fn require_one_cluster(&self) -> Result<()> {
        self.get().await?.require_one_cluster().await
    }

    async fn change_fence(&self, change: &FenceChange) -> Result<()> {
        self.get().await?.change_fence(change).await
    }

    async fn label(&self, at: Place<'_>, label: &str, counted: bool) -> Result<()> {
        self.get().await?.label(at, label, counted).await
    }

    async fn remove_orphans(&self, at: Place<'_>) -> Result<()> {
        self.get().await?.remove_orphans(at).await
    }

    async fn restore_ring(&self, vhost: &str, exchange: &Exchange) -> Result<()> {
        self.get().await?.restore_ring(vhost, exchange).await
    }

    async fn forget(&self, run: &str) -> Result<()> {
        self.get().await?.forget(run).await
    }

    async fn channel(&self, at: Place<'_>) -> Result<Box<dyn Channel>> {
        self.get().await?.channel(at).await
    }

    async fn browse(&self, at: Place<'_>) -> Result<Box<dyn Reader>> {
        self.get().await?.browse(at).await
    }

    async fn consume(&self, at: Place<'_>, prefetch: u16, ledger: &str) -> Result<Box<dyn Consumer>> {
        self.get().await?.consume(at, prefetch, ledger).await
    }

    async fn publish(&self, at: Place<'_>, window: Window, ledger: Option<(&str, u64)>) -> Result<Box<dyn Publisher>> {
        self.get().await?.publish(at, window, ledger).await
    }

    async fn may_be_plugged(&self, at: Place<'_>) -> Result<bool> {
        self.get().await?.may_be_plugged(at).await
    }

    async fn unplug(&self, at: Place<'_>) -> Result<()> {
        self.get().await?.unplug(at).await
    }

    async fn mark_redelivered(&self, at: Place<'_>, messages: u16) -> Result<()> {
        self.get().await?.mark_redelivered(at, messages).await
    }

    /// With no adapter there is no publisher to give it to.
    fn encode(&self, message: OwnMessage<'_>) -> Vec<u8> {
        self.0.borrow().iter().flatten().next().map_or_else(Vec::new, |broker| broker.encode(message))
    }
}
