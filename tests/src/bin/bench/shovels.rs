//! The baseline: RabbitMQ's own in-place procedure, automated. It has no checks and no fence.

use std::time::Duration;

use anyhow::{Context, Result};
use quorate_tests::{Backlog, Backlogs, Client, Node, eventually};
use serde_json::json;

use crate::quorum;

const QUEUES_PER_NODE: usize = 2;
const PREFETCH: u32 = 128;
const POLL: Duration = Duration::from_millis(100);
const SHOVEL_LIMIT: Duration = Duration::from_secs(300);

pub async fn migrate(backlogs: &Backlogs, nodes: &[Node]) -> Result<()> {
    let work = async |client: &Client, backlog: &Backlog| {
        let Backlog { queue, messages, .. } = backlog;
        let replace = async || {
            client.channel.queue_delete(queue.as_str().into(), Default::default()).await?;
            backlog.declare(client, queue, quorum()).await
        };
        if messages.is_empty() {
            return replace().await;
        }
        let route = Route { client, node: &nodes[client.node], vhost: &backlogs.host.name, count: messages.len() };
        let temporary = format!("tmp_{queue}");
        backlog.declare(client, &temporary, quorum()).await?;
        route.shovel(queue, &temporary).await?;
        replace().await?;
        route.shovel(&temporary, queue).await?;
        client.channel.queue_delete(temporary.as_str().into(), Default::default()).await?;
        Ok(())
    };
    backlogs.each(QUEUES_PER_NODE, work).await
}

struct Route<'a> {
    client: &'a Client,
    /// The queue's leader. A shovel runs on the node that is asked for it.
    node: &'a Node,
    vhost: &'a str,
    count: usize,
}

impl Route<'_> {
    async fn shovel(&self, from: &str, to: &str) -> Result<()> {
        let path = ["parameters", "shovel", self.vhost, from];
        let uri = format!("amqp:///{}", self.vhost);
        let shovel = json!({
            "src-uri": uri, "src-queue": from, "src-prefetch-count": PREFETCH,
            "dest-uri": uri, "dest-queue": to, "ack-mode": "on-confirm",
        });
        self.node.management.put(&path, json!({"value": shovel})).await?;
        let arrived = async {
            while (self.client.depth(to).await? as usize) < self.count {
                tokio::time::sleep(POLL).await;
            }
            anyhow::Ok(())
        };
        tokio::time::timeout(SHOVEL_LIMIT, arrived).await.context("the shovel did not finish")??;
        // With several shovels stopping at once, the broker now and then answers 500.
        eventually("the shovel to be deleted", async || match self.node.management.delete(&path).await {
            Err(error) if !error.to_string().contains("gave 404") => Err(error),
            _ => Ok(()),
        })
        .await
    }
}
