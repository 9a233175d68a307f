//! Writes labels in batches, since each write is a transaction and a sync on every node.

use quorate_core::{Fault, Result};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use crate::node::Node;

const MAX_BATCH: usize = 256;

#[derive(Serialize)]
pub struct Label {
    pub vhost: String,
    pub queue: String,
    pub label: String,
    /// Whether to start a ledger of that name.
    pub counted: bool,
}

#[derive(Clone)]
pub struct Labels(mpsc::UnboundedSender<(Label, oneshot::Sender<Result<()>>)>);

impl Labels {
    pub fn start(node: Node) -> Self {
        let (sender, mut waiting) = mpsc::unbounded_channel::<(Label, oneshot::Sender<_>)>();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, MAX_BATCH).await > 0 {
                // A step that was cancelled must not label whatever has the name by now.
                let (labels, replies): (Vec<_>, Vec<_>) = batch.drain(..).filter(|(_, to)| !to.is_closed()).unzip();
                let outcome = node.ask::<IgnoredAny>(json!({"op": "label", "labels": labels})).await.map(drop);
                replies.into_iter().for_each(|reply| _ = reply.send(outcome.clone()));
            }
        });
        Self(sender)
    }

    /// Returns once the queue, its bindings and the label are durable.
    pub async fn write(&self, label: Label) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send((label, reply));
        outcome.await.unwrap_or_else(|_| Err(Fault::Unavailable("the agent is stopping".into())))
    }
}
