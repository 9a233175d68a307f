//! Applications that connect as often as they can, and publish a few numbers each time.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::backlogs::EXCHANGE;
use crate::{Backlogs, Message, Vhost, ensure_same, eventually};

const PAUSE: Duration = Duration::from_millis(20);
/// After this long with no answer, it connects again.
const SILENCE: Duration = Duration::from_secs(10);

pub struct Hammer {
    node: usize,
    /// Its password is its name.
    user: &'static str,
    queue: String,
    sent: u64,
    confirmed: Vec<u64>,
    pub refusals: usize,
}

impl Hammer {
    /// No two may have the same user and queue.
    pub fn new(node: usize, user: &'static str, queue: &str) -> Self {
        Self { node, user, queue: queue.into(), sent: 0, confirmed: Vec::new(), refusals: 0 }
    }

    pub fn confirms(&self) -> usize {
        self.confirmed.len()
    }

    /// Does `work` among them. Each has a confirm from after it.
    pub async fn during<T>(hammers: &mut [Self], host: &Vhost, work: impl Future<Output = Result<T>>) -> Result<T> {
        let has_ended = &Cell::new(false);
        let hammering = join_all(hammers.iter_mut().map(async |hammer| {
            while !has_ended.get() {
                _ = timeout(SILENCE, hammer.visit(host)).await;
                sleep(PAUSE).await;
            }
        }));
        let (outcome, _) = tokio::join!(async { (work.await, has_ended.set(true)).0 }, hammering);
        let outcome = outcome?;
        for hammer in hammers {
            eventually("an application to get back in", async || hammer.visit(host).await).await?;
        }
        Ok(outcome)
    }

    async fn visit(&mut self, host: &Vhost) -> Result<()> {
        let client = host.connect_as(self.node, self.user, self.user).await.inspect_err(|_| self.refusals += 1)?;
        let published = async {
            for _ in 0..3 {
                self.sent += 1;
                client.publish(EXCHANGE, &[Message::new(&self.queue, format!("{} {}", self.user, self.sent))]).await?;
                self.confirmed.push(self.sent);
            }
            Ok(())
        };
        let published = published.await;
        _ = client.connection.close(200, "done".into()).await;
        published
    }

    /// Empties the queues. Fails unless the topology is intact, and each queue held its backlog and then every number
    /// that was confirmed, once and in order.
    pub async fn expect_whole(hammers: &[Self], backlogs: &Backlogs) -> Result<()> {
        backlogs.expect_topology().await?;
        let judged = backlogs.each(1, async |client, backlog| {
            let found = client.take_all(&backlog.queue).await?;
            let (old, new) = found.split_at(backlog.messages.len().min(found.len()));
            ensure_same(&backlog.messages, old)?;
            let own = hammers.iter().filter(|hammer| hammer.queue == backlog.queue);
            let published = own.map(|hammer| hammer.count_among(new)).sum::<Result<usize>>()?;
            ensure!(published == new.len(), "{} messages are no application's", new.len() - published);
            Ok(())
        });
        judged.await
    }

    /// Fails if one of its numbers is repeated, or one that was confirmed is missing or out of order.
    fn count_among(&self, found: &[Message]) -> Result<usize> {
        let number = |body: &[u8]| str::from_utf8(body).ok()?.strip_prefix(self.user)?.trim().parse::<u64>().ok();
        let mut numbers: Vec<_> = found.iter().filter_map(|message| number(&message.body)).collect();
        let confirmed = numbers.iter().filter(|number| self.confirmed.binary_search(number).is_ok());
        ensure!(confirmed.eq(&self.confirmed), "{} has confirms for {:?}, and {numbers:?}", self.user, self.confirmed);
        numbers.sort_unstable();
        ensure!(numbers.is_sorted_by(|one, next| one < next), "{} has repeats in {numbers:?}", self.user);
        Ok(numbers.len())
    }
}
