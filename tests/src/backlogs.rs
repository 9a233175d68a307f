//! Many plain queues, loaded and read back at once.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use lapin::options::QueueBindOptions;
use lapin::types::FieldTable;

use crate::{Client, Damage, Message, Vhost, backlog, ensure_same, table};

/// The direct exchange that every queue is bound to, by its name.
pub(crate) const EXCHANGE: &str = "inbox";

/// One queue, and what it should hold.
pub struct Backlog {
    pub queue: String,
    pub messages: Vec<Message>,
    /// Bindings beside the one that its messages come by.
    pub extra_bindings: usize,
}

impl Backlog {
    /// Declares a queue with this one's bindings.
    pub async fn declare(&self, client: &Client, name: &str, arguments: FieldTable) -> Result<()> {
        client.declare(name, arguments).await?;
        // The last binding's reply covers these.
        let unanswered = QueueBindOptions { nowait: true };
        for number in 0..self.extra_bindings {
            client
                .channel
                .queue_bind(
                    name.into(),
                    EXCHANGE.into(),
                    format!("{}.{number}", self.queue).into(),
                    unanswered,
                    table([]),
                )
                .await?;
        }
        client.bind(name, EXCHANGE, &self.queue, table([])).await
    }

    /// Gives the last quarter of the messages the key of a further binding.
    pub fn key_last_quarter(&mut self) {
        self.extra_bindings = self.extra_bindings.max(1);
        let start = self.messages.len() * 3 / 4;
        self.messages[start..].iter_mut().for_each(|message| message.routing_key = format!("{}.0", self.queue));
    }

    /// Publishes half by the default exchange and half by the bindings.
    pub async fn publish(&self, client: &Client) -> Result<()> {
        let (direct, routed) = self.messages.split_at(self.messages.len() / 2);
        client.publish("", direct).await?;
        client.publish(EXCHANGE, routed).await
    }
}

/// A host whose queue number `i` is named `queue-i` and is led by node `i` modulo the number of nodes.
pub struct Backlogs {
    pub host: Vhost,
    pub queues: Vec<Backlog>,
    topology: Vec<String>,
}

impl Backlogs {
    /// Loads one queue for each message count and body size.
    pub async fn load(host: Vhost, sizes: &[(usize, usize)]) -> Result<Self> {
        let mut backlogs = Self::prepare(host, sizes).await?;
        // A message whose key is not its queue's name is refilled another way.
        for backlog in backlogs.queues.iter_mut().filter(|backlog| !backlog.messages.is_empty()) {
            backlog.key_last_quarter();
        }
        backlogs.fill(&table([])).await?;
        backlogs.note_topology().await?;
        Ok(backlogs)
    }

    /// Makes the messages and the exchange, and no queue.
    pub async fn prepare(host: Vhost, sizes: &[(usize, usize)]) -> Result<Self> {
        let client = host.connect().await?;
        client.exchange(EXCHANGE, "direct").await?;
        client.close().await?;
        let queues = sizes.iter().enumerate().map(|(index, &(count, size))| {
            let queue = format!("queue-{index}");
            Backlog { messages: backlog(&queue, count, size), queue, extra_bindings: 0 }
        });
        Ok(Self { host, queues: queues.collect(), topology: Vec::new() })
    }

    /// Declares the queues and publishes their messages.
    pub async fn fill(&self, arguments: &FieldTable) -> Result<()> {
        self.each(self.lanes(), async |client, backlog| {
            backlog.declare(client, &backlog.queue, arguments.clone()).await?;
            backlog.publish(client).await
        })
        .await
    }

    /// Makes the present topology the expected one, less whatever a run that is under way has made for itself.
    pub async fn note_topology(&mut self) -> Result<()> {
        self.topology = self.host.topology().await?;
        self.topology.retain(|line| !line.contains("quorate.") && !line.contains("tmp_"));
        Ok(())
    }

    /// Does `work` for every queue, on `lanes` connections to each node.
    pub async fn each(&self, lanes: usize, work: impl AsyncFn(&Client, &Backlog) -> Result<()>) -> Result<()> {
        let (nodes, work) = (self.host.ports.len(), &work);
        let workers = (0..self.queues.len().min(lanes * nodes)).map(async |worker| {
            let client = self.host.connect_to(worker % nodes).await?;
            for backlog in self.queues.iter().skip(worker).step_by(lanes * nodes) {
                work(&client, backlog).await.with_context(|| format!("at {}", backlog.queue))?;
            }
            client.close().await
        });
        try_join_all(workers).await.map(drop)
    }

    /// Small queues wait on round trips rather than on bytes, so more of them go at once.
    fn lanes(&self) -> usize {
        if self.queues.len() > 50 { 8 } else { 2 }
    }

    /// How many of the host's queues have the type `kind`.
    pub async fn count(&self, kind: &str) -> Result<usize> {
        Ok(self.host.queues().await?.values().filter(|queue| queue["type"] == kind).count())
    }

    /// Fails unless the host has its old queues, exchanges, bindings and limits, and nothing else.
    pub async fn expect_topology(&self) -> Result<()> {
        self.host.expect_topology(&self.topology).await
    }

    /// Empties the queues, and fails unless the topology is intact and each held its messages, once and in order.
    pub async fn expect_whole(&self) -> Result<()> {
        self.expect_topology().await?;
        self.each(self.lanes(), async |client, backlog| {
            ensure_same(&backlog.messages, &client.take_all(&backlog.queue).await?)
        })
        .await
    }

    /// As [`expect_whole`](Self::expect_whole), and every queue must have the type `kind`.
    pub async fn expect(&self, kind: &str) -> Result<()> {
        let count = self.count(kind).await?;
        ensure!(count == self.queues.len(), "{count} of {} queues are {kind} queues", self.queues.len());
        self.expect_whole().await
    }

    /// Empties the queues, and sums what is wrong with them.
    pub async fn damage(&self) -> Result<Damage> {
        let total = Cell::new(Damage::default());
        self.each(self.lanes(), async |client, backlog| {
            let damage = Damage::between(&backlog.messages, &client.take_all(&backlog.queue).await?);
            total.set(total.get() + damage);
            Ok(())
        })
        .await?;
        Ok(total.get())
    }
}
