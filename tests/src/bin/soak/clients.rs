//! Applications that publish and consume throughout a run, and reconnect to the next node whenever they are closed.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use lapin::options::{BasicAckOptions, BasicPublishOptions};
use quorate_tests::{Client, Message, Vhost, eventually, table};
use tokio::time::{sleep, timeout};

use crate::scene::{INBOX, Scene, queue_name};
use crate::trial::{NODES, Trial};

/// How the body of each live message begins.
pub const LIVE: &str = "live ";
const PREFETCH: u16 = 5;
/// Slow enough that the consumer's queue often keeps a backlog.
const PACE: Duration = Duration::from_millis(20);
const RECONNECT: Duration = Duration::from_millis(100);
/// After this long with no answer, an application tries another node.
const SILENCE: Duration = Duration::from_secs(3);

/// A message that was published once, and is never published again.
pub struct Publish {
    pub message: Message,
    pub node: usize,
    /// Until the confirm, if one came.
    pub time: Range<Instant>,
    pub confirmed: bool,
    /// Whether the broker found no queue for it. It confirms such a message too.
    pub returned: bool,
}

/// What the applications saw.
#[derive(Default)]
pub struct Traffic {
    /// In order, for any one queue.
    pub published: Vec<Publish>,
    pub consumed: Vec<Message>,
    /// How many acknowledgements can have been lost with the consumer's connections.
    pub unsettled: usize,
}

struct Applications<'a> {
    host: &'a Vhost,
    stopping: Cell<bool>,
    confirms: Cell<usize>,
}

/// Does `work` among the trial's applications, if it has any. They have confirms from before it and from after it.
pub async fn during(scene: &Scene, trial: &Trial, work: impl Future<Output = Result<()>>) -> Result<Traffic> {
    let Some(consumed) = trial.consumed.map(queue_name) else { return work.await.map(|()| Traffic::default()) };
    let applications = Applications { host: scene.host(), stopping: Cell::new(false), confirms: Cell::new(0) };
    let queues: Vec<_> = (0..trial.sizes.len()).map(queue_name).collect();
    let (some, others) = queues.split_at(queues.len() / 2);
    let work = async {
        let outcome = async {
            applications.confirmed(queues.len()).await?;
            work.await?;
            applications.confirmed(queues.len()).await
        };
        let outcome = outcome.await;
        applications.stopping.set(true);
        outcome
    };
    let (outcome, some, others, traffic) = tokio::join!(
        work,
        applications.publish(some, 0),
        applications.publish(others, 1),
        applications.consume(&consumed, 2)
    );
    outcome.map(|()| Traffic { published: some.into_iter().chain(others).collect(), ..traffic })
}

impl Applications<'_> {
    async fn confirmed(&self, more: usize) -> Result<()> {
        let wanted = self.confirms.get() + more;
        eventually("the publishers to get confirms", async || {
            ensure!(self.confirms.get() >= wanted, "they get none");
            Ok(())
        })
        .await
    }

    /// Runs one session after another, each of which ends in an error unless the applications are stopping.
    async fn reconnecting(&self, first_node: usize, mut session: impl AsyncFnMut(&Client) -> Result<()>) {
        for node in (first_node..).take_while(|_| !self.stopping.get()) {
            if let Ok(Ok(client)) = timeout(SILENCE, self.host.connect_to(node % NODES)).await {
                let _ = session(&client).await;
                let _ = timeout(SILENCE, client.close()).await;
            }
            if !self.stopping.get() {
                sleep(RECONNECT).await;
            }
        }
    }

    async fn publish(&self, queues: &[String], first_node: usize) -> Vec<Publish> {
        let mut published = Vec::new();
        self.reconnecting(first_node, async |client| {
            while !self.stopping.get() {
                let queue = &queues[published.len() % queues.len()];
                let message = Message::new(queue, format!("{LIVE}{}", published.len()));
                let (began, options) = (Instant::now(), BasicPublishOptions { mandatory: true, ..Default::default() });
                let answer = timeout(SILENCE, async {
                    let properties = message.properties.clone();
                    client
                        .channel
                        .basic_publish(INBOX.into(), queue.as_str().into(), options, &message.body, properties)
                        .await?
                        .await
                });
                let confirm = answer.await.ok().and_then(Result::ok).filter(|confirm| confirm.is_ack());
                let (confirmed, returned) = (confirm.is_some(), confirm.and_then(|it| it.take_message()).is_some());
                published.push(Publish {
                    message,
                    node: client.node,
                    time: began..Instant::now(),
                    confirmed,
                    returned,
                });
                ensure!(confirmed, "no confirm came");
                self.confirms.set(self.confirms.get() + 1);
                sleep(PACE).await;
            }
            Ok(())
        })
        .await;
        published
    }

    async fn consume(&self, queue: &str, first_node: usize) -> Traffic {
        let mut traffic = Traffic::default();
        self.reconnecting(first_node, async |client| {
            timeout(SILENCE, client.channel.basic_qos(PREFETCH, Default::default())).await??;
            let subscription = client.channel.basic_consume(queue.into(), "".into(), Default::default(), table([]));
            let mut deliveries = timeout(SILENCE, subscription).await??;
            traffic.unsettled += usize::from(PREFETCH);
            while !self.stopping.get() {
                let Ok(delivery) = timeout(PACE, deliveries.next()).await else { continue };
                let delivery = delivery.context("the consumer was cancelled")??;
                let tag = delivery.delivery_tag;
                traffic.consumed.push(delivery.into());
                timeout(SILENCE, client.channel.basic_ack(tag, BasicAckOptions::default())).await??;
                sleep(PACE).await;
            }
            Ok(())
        })
        .await;
        traffic
    }
}
