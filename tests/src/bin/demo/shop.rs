//! The virtual host of an imaginary shop.

use anyhow::Result;
use futures::future::try_join_all;
use lapin::options::BasicRejectOptions;
use lapin::types::{AMQPValue, FieldTable};
use quorate_tests::{Backlog, Cluster, Message, Vhost, backlog, table, text};

/// A queue, its one binding and its backlog.
struct Queue {
    name: &'static str,
    arguments: FieldTable,
    exchange: &'static str,
    /// What the binding matches, and what the messages carry.
    key: &'static str,
    headers: FieldTable,
    messages: usize,
    size: usize,
}

const EXCHANGES: [(&str, &str); 5] =
    [("orders", "topic"), ("notify", "direct"), ("audit", "fanout"), ("reports", "headers"), ("failed", "fanout")];

/// Orders that a consumer has rejected, so that they wait in the dead-letter queue.
const REJECTED: usize = 50;

fn queues() -> Vec<Queue> {
    let queue = |name, exchange, key, messages, size| Queue {
        name,
        arguments: table([]),
        exchange,
        key,
        headers: table([]),
        messages,
        size,
    };
    let dead_lettering = table([("x-dead-letter-exchange", text("failed"))]);
    let bounded = table([("x-max-length", AMQPValue::LongInt(50_000)), ("x-overflow", text("reject-publish"))]);
    vec![
        Queue { arguments: dead_lettering.clone(), ..queue("orders.new", "orders", "order.new", 30_000, 512) },
        Queue { arguments: dead_lettering, ..queue("orders.paid", "orders", "order.paid", 20_000, 512) },
        Queue { arguments: table([("x-queue-mode", text("lazy"))]), ..queue("audit", "audit", "login", 30_000, 256) },
        queue("emails", "notify", "email", 8000, 2048),
        Queue { arguments: bounded, ..queue("texts", "notify", "text", 11_000, 160) },
        Queue { headers: table([("format", text("pdf"))]), ..queue("invoices", "reports", "invoice", 1000, 32_768) },
        queue("orders.refunded", "orders", "order.refunded", 0, 0),
        queue("dead-letters", "failed", "", 0, 0),
    ]
}

/// Creates and loads the host, and gives what each queue holds.
pub async fn open(cluster: &Cluster, name: &str) -> Result<(Vhost, Vec<Backlog>)> {
    let host = cluster.plain_vhost(name).await?;
    host.mirror(".*").await?;
    let client = host.connect().await?;
    for (exchange, kind) in EXCHANGES {
        client.exchange(exchange, kind).await?;
    }
    let queues = queues();
    for queue in &queues {
        host.declare(queue.name, queue.arguments.clone()).await?;
        client.bind(queue.name, queue.exchange, queue.key, queue.headers.clone()).await?;
    }
    let mut backlogs = try_join_all(queues.iter().map(|queue| load(&host, queue))).await?;

    for _ in backlogs[0].messages.drain(..REJECTED) {
        client.next("orders.new").await?.reject(BasicRejectOptions { requeue: false }).await?;
    }
    // The broker adds their history, so look at them. They go back, in order, when this client closes.
    if let Some(Backlog { queue, messages, .. }) = backlogs.last_mut() {
        for _ in 0..REJECTED {
            messages.push(client.next(queue).await?.into());
        }
    }
    client.close().await?;
    Ok((host, backlogs))
}

async fn load(host: &Vhost, queue: &Queue) -> Result<Backlog> {
    let label = |message: Message| message.with(|properties| properties.with_headers(queue.headers.clone()));
    let mut messages = backlog(queue.key, queue.messages, queue.size);
    if !queue.headers.inner().is_empty() {
        messages = messages.into_iter().map(label).collect();
    }
    host.publish(queue.exchange, &messages).await?;
    Ok(Backlog { queue: queue.name.into(), messages, extra_bindings: 0 })
}
