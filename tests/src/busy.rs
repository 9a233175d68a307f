//! An application that keeps publishing and consuming, and reconnects whenever it is closed.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::StreamExt;
use lapin::options::BasicAckOptions;

use crate::{Client, Message, Vhost, table};

const PACE: Duration = Duration::from_millis(10);
const RECONNECT: Duration = Duration::from_millis(50);

/// What the application saw of its queue.
pub struct Busy {
    pub queue: String,
    node: usize,
    sent: u64,
    /// Each confirmed publish: its number, when it was confirmed, and how long that took.
    confirmed: Vec<(u64, Instant, Duration)>,
    delivered: HashSet<Vec<u8>>,
}

impl Busy {
    pub async fn declare(host: &Vhost, node: usize) -> Result<Self> {
        let queue = format!("busy-{node}");
        let client = host.connect_to(node).await?;
        client.declare(&queue, table([])).await?;
        client.close().await?;
        Ok(Self { queue, node, sent: 0, confirmed: Vec::new(), delivered: HashSet::new() })
    }

    /// Runs the applications while `work` does, from a second before it until a second after.
    pub async fn during<T>(applications: &mut [Self], host: &Vhost, work: impl Future<Output = T>) -> T {
        let margin = || tokio::time::sleep(Duration::from_secs(1));
        let running = futures::future::select_all(applications.iter_mut().map(|busy| Box::pin(busy.run(host))));
        tokio::select! {
            (never, ..) = running => match never {},
            outcome = async {
                margin().await;
                let outcome = work.await;
                margin().await;
                outcome
            } => outcome,
        }
    }

    async fn run(&mut self, host: &Vhost) -> Infallible {
        loop {
            if let Ok(client) = host.connect_to(self.node).await {
                let _ = self.work(&client).await;
            }
            tokio::time::sleep(RECONNECT).await;
        }
    }

    async fn work(&mut self, client: &Client) -> Result<()> {
        let mut deliveries =
            client.channel.basic_consume(self.queue.as_str().into(), "".into(), Default::default(), table([])).await?;
        let consume = async {
            while let Some(delivery) = deliveries.next().await {
                let delivery = delivery?;
                self.delivered.insert(delivery.data.clone());
                delivery.ack(BasicAckOptions::default()).await?;
            }
            Ok(())
        };
        let publish = async {
            loop {
                self.sent += 1;
                let started = Instant::now();
                client.publish("", &[Message::new(&self.queue, self.sent.to_string())]).await?;
                self.confirmed.push((self.sent, Instant::now(), started.elapsed()));
                tokio::time::sleep(PACE).await;
            }
        };
        tokio::select! {
            ended = consume => ended,
            ended = publish => ended,
        }
    }

    /// The longest wait from one confirm to the next: the outage, as the application felt it.
    pub fn longest_gap(&self) -> Duration {
        self.confirmed.windows(2).map(|pair| pair[1].1 - pair[0].1).max().unwrap_or_default()
    }

    /// The time within which 99 of 100 publishes were confirmed.
    pub fn slow_confirm(&self) -> Duration {
        let mut waits: Vec<_> = self.confirmed.iter().map(|&(.., wait)| wait).collect();
        waits.sort();
        waits.get(waits.len() * 99 / 100).copied().unwrap_or_default()
    }

    /// Empties the queue, and fails unless every confirmed publish was delivered.
    pub async fn expect_all_delivered(&mut self, host: &Vhost) -> Result<()> {
        let recent = self.confirmed.last().is_some_and(|(_, at, _)| self.confirmed[0].1 + self.longest_gap() < *at);
        ensure!(recent, "the application on {} hardly ran", self.queue);
        // Its last consumer may hold a delivery until its connection is gone.
        crate::eventually("every confirmed publish to be delivered", async || {
            self.delivered.extend(host.take_all(&self.queue).await?.into_iter().map(|message| message.body));
            let lost =
                self.confirmed.iter().filter(|(number, ..)| !self.delivered.contains(number.to_string().as_bytes()));
            let lost: Vec<_> = lost.map(|(number, ..)| number).collect();
            ensure!(lost.is_empty(), "{} lost the confirmed publishes {lost:?}", self.queue);
            Ok(())
        })
        .await
    }
}
