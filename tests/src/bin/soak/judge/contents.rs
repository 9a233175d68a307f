//! The messages that the queues hold after a run.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use lapin::types::FieldTable;
use quorate_tests::Message;

use crate::clients::LIVE;
use crate::scene::{EXPIRING, Scene};

/// A queue that is broken may never answer.
const LONGEST_READ: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Contents(BTreeMap<String, Vec<Message>>);

impl Contents {
    /// Empties every queue that exists, but for `unreadable`, and adds what it held.
    pub async fn take(&mut self, scene: &Scene, unreadable: &[String]) -> Result<()> {
        let mut queues: Vec<_> = scene.host().queues().await?.into_keys().collect();
        queues.retain(|queue| !unreadable.contains(queue) && !super::is_quorates(queue));
        // The feeder goes first, so that a message is found on whichever side it is.
        let (feeder, others): (Vec<_>, Vec<_>) = queues.into_iter().partition(|it| scene.feeder == Some(it.as_str()));
        for queues in [feeder, others] {
            let reads = queues.iter().map(async |queue| {
                let read = async { tokio::time::timeout(LONGEST_READ, scene.host().take_all(queue)).await? };
                read.await.with_context(|| format!("cannot read {queue}"))
            });
            for (queue, messages) in queues.iter().zip(try_join_all(reads).await?) {
                self.0.entry(queue.clone()).or_default().extend(messages);
            }
        }
        Ok(())
    }

    pub fn of(&self, queue: &str) -> &[Message] {
        self.0.get(queue).map_or(&[], Vec::as_slice)
    }

    pub fn holds_backlog(&self, queue: &str) -> bool {
        self.of(queue).iter().any(|message| !is_live(message) && !is_expiring(message))
    }
}

pub fn is_live(message: &Message) -> bool {
    message.body.starts_with(LIVE.as_bytes())
}

pub fn is_expiring(message: &Message) -> bool {
    message.body.starts_with(EXPIRING.as_bytes())
}

/// The message without the header that a quorum queue adds when it delivers one again, and with a fixed
/// expiration in place of the time that a move left it.
pub fn comparable(message: &Message) -> Message {
    let mut headers = message.properties.headers().clone().unwrap_or_default().inner().clone();
    headers.remove("x-delivery-count");
    message.clone().with(|properties| properties.with_headers(FieldTable::from(headers)).with_expiration("0".into()))
}
