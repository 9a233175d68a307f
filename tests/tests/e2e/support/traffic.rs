//! Messages that the broker moves between queues by itself, with no client connected.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use lapin::types::FieldTable;
use quorate_tests::{Damage, Message, Vhost, eventually, table, text};

/// Enough for a message to expire every 5 ms throughout a run, restarts included.
const EXPIRING: usize = 2000;

/// Messages with distinct bodies, each of which must end up in exactly one of some queues.
pub struct Traffic {
    /// Feeders first, so that one pass finds a message wherever it is.
    queues: Vec<String>,
    pub messages: Vec<Message>,
}

pub fn dead_letters_to(queue: &str) -> FieldTable {
    table([("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(queue))])
}

/// Messages whose bodies begin with a label and their number, large enough that a few hundred fill a chunk.
pub fn numbered(queue: &str, label: &str, count: usize) -> Vec<Message> {
    (0..count).map(|number| Message::new(queue, format!("{:600}", format!("{label} {number}")))).collect()
}

/// Gives each message a TTL of its own.
pub fn expiring(messages: Vec<Message>, ttl: impl Fn(usize) -> usize) -> Vec<Message> {
    let expire = |(number, message): (usize, Message)| {
        message.with(|properties| properties.with_expiration(ttl(number).to_string().into()))
    };
    messages.into_iter().enumerate().map(expire).collect()
}

impl Traffic {
    pub fn between(queues: &[&str]) -> Self {
        Self { queues: queues.iter().map(ToString::to_string).collect(), messages: Vec::new() }
    }

    /// Declares two queues, of which `from` dead-letters a message into `to` every 5 ms.
    pub async fn trickle(host: &Vhost, from: &str, to: &str) -> Result<Self> {
        host.declare(from, dead_letters_to(to)).await?;
        host.declare(to, table([])).await?;
        let mut traffic = Self::between(&[from, to]);
        traffic.publish(host, numbered(to, "waiting", 300)).await?;
        traffic.publish_expiring(host, from).await?;
        Ok(traffic)
    }

    pub async fn publish_expiring(&mut self, host: &Vhost, queue: &str) -> Result<()> {
        self.publish(host, expiring(numbered(queue, "expiring", EXPIRING), |number| 5 * number)).await
    }

    pub async fn publish(&mut self, host: &Vhost, messages: Vec<Message>) -> Result<()> {
        host.publish("", &messages).await?;
        self.messages.extend(messages);
        Ok(())
    }

    /// Empties the queues, and fails unless each message was in one of them, once.
    pub async fn expect_each_once(&self, host: &Vhost) -> Result<()> {
        self.expect_each(host, 0).await
    }

    /// The same, but for so many repeats.
    pub async fn expect_each(&self, host: &Vhost, repeats: usize) -> Result<()> {
        let found = self.collect(host).await?;
        let bodies = |messages: &[Message]| -> Vec<_> {
            messages.iter().map(|message| Message::new("", message.body.clone())).collect()
        };
        let Damage { duplicated, .. } = Damage::between(&bodies(&self.messages), &bodies(&found));
        let copies = |message: &Message| found.iter().filter(|other| other.body == message.body).collect::<Vec<_>>();
        let example = || found.iter().map(copies).find(|copies| copies.len() > 1);
        ensure!(
            duplicated <= repeats,
            "{duplicated} messages of {:?} were doubled, such as {:#?}",
            self.queues,
            example()
        );
        let dead_lettered = |message: &Message| {
            message.properties.headers().as_ref().is_some_and(|headers| headers.contains_key("x-death"))
        };
        ensure!(found.iter().any(dead_lettered), "nothing moved between {:?}, so nothing was tested", self.queues);
        Ok(())
    }

    /// Empties the queues until every message has been seen.
    pub async fn collect(&self, host: &Vhost) -> Result<Vec<Message>> {
        let mut found = Vec::new();
        let mut sweep = async || {
            for queue in &self.queues {
                found.extend(host.take_all(queue).await?);
            }
            let seen: HashSet<_> = found.iter().map(|message| &message.body).collect();
            let lost: Vec<_> = self.messages.iter().filter(|message| !seen.contains(&message.body)).collect();
            ensure!(lost.is_empty(), "{} are lost, from {:?} to {:?}", lost.len(), lost.first(), lost.last());
            Ok(())
        };
        eventually(&format!("every message of {:?}", self.queues), &mut sweep).await?;
        // A second copy could still be on its way.
        tokio::time::sleep(Duration::from_millis(100)).await;
        sweep().await?;
        Ok(found)
    }
}
