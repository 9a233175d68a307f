//! Two virtual hosts with a shovel or a federation link between them.

use anyhow::{Result, ensure};
use quorate_tests::{Cluster, Message, Vhost, eventually, table};
use serde_json::{Value, json};

/// A host with a queue that takes the orders published to `amq.topic`.
pub async fn with_orders(cluster: &mut Cluster, queue: &str) -> Result<Vhost> {
    let host = cluster.vhost().await?;
    host.declare(queue, table([])).await?;
    host.connect().await?.bind(queue, "amq.topic", "order.*", table([])).await?;
    Ok(host)
}

pub async fn shut(host: &Vhost) -> Result<()> {
    host.management.put(&["vhost-limits", &host.name, "max-connections"], json!({"value": 0})).await
}

/// Lets links in again, and fails unless they bring exactly these orders.
pub async fn arrive(host: &Vhost, orders: &[Message]) -> Result<()> {
    host.management.delete(&["vhost-limits", &host.name, "max-connections"]).await?;
    let client = host.connect().await?;
    eventually("the orders", async || {
        ensure!(client.depth("inbox").await? as usize >= orders.len(), "some are missing");
        Ok(())
    })
    .await?;
    let found = client.take_all("inbox").await?;
    ensure!(found.iter().map(|order| &order.body).eq(orders.iter().map(|order| &order.body)), "found {found:?}");
    Ok(())
}

pub async fn set(host: &Vhost, component: &str, name: &str, value: &Value) -> Result<()> {
    host.management.put(&["parameters", component, &host.name, name], json!({"value": value})).await
}
