//! Takes messages from a queue's head for a moment. Closing the channel gives them back, in order.

use std::time::Duration;

use quorate_core::{Fault, Result};
use quorate_engine::broker::Place;
use quorate_proto::v1::Queue;
use tokio::time::timeout;

use crate::amqp::method::{self, Method};
use crate::amqp::{Channel, Connection, Got};
use crate::own;

const PATIENCE: Duration = Duration::from_secs(5);
/// For a delivery that may never come, from a queue that has just answered.
const GLANCE: Duration = Duration::from_millis(300);

/// Whether the queue has a ready message.
pub async fn exists(connection: &Connection, at: Place<'_>, queue: &Queue) -> Result<bool> {
    let mut channel = connection.channel_of(at.key).await?;
    // Such a quorum queue cannot be polled.
    let head = match queue.arguments.iter().any(|argument| argument.name == "x-single-active-consumer") {
        true => take(&mut channel, at.queue, 1, GLANCE).await?,
        false => channel.get(at.queue, 0).await?,
    };
    channel.close().await?;
    Ok(head.is_some())
}

pub async fn unplug(connection: &Connection, at: Place<'_>) -> Result<()> {
    let mut channel = connection.channel_of(at.key).await?;
    let head = take(&mut channel, at.queue, 1, PATIENCE).await?;
    let head = head.ok_or_else(|| Fault::unavailable("the queue's head was not delivered"))?;
    if own::is_plug(&head)? {
        channel.send(method::acknowledge_up_to(head.tag))?;
        // A classic queue would handle the channel's end first.
        channel.count(at.queue).await?;
    }
    Ok(channel.close().await?)
}

pub async fn mark_redelivered(connection: &Connection, at: Place<'_>, messages: u16) -> Result<()> {
    let mut channel = connection.channel_of(at.key).await?;
    let ready = channel.count(at.queue).await?.0;
    let messages = messages.min(ready.try_into().unwrap_or(u16::MAX));
    if messages > 0 {
        take(&mut channel, at.queue, messages, PATIENCE).await?;
    }
    Ok(channel.close().await?)
}

/// Takes up to so many, and gives the last less its body.
async fn take(channel: &mut Channel, queue: &str, messages: u16, patience: Duration) -> Result<Option<Got>> {
    channel.call(method::prefetch(messages)).await?;
    channel.call(method::consume(queue, false)).await?;
    let mut last = None;
    for _ in 0..messages {
        let Ok(method) = timeout(patience, channel.method()).await else { return Ok(last) };
        let Method::Deliver { tag, .. } = method? else { return Ok(last) };
        last = Some(channel.content(tag, 0).await?);
    }
    channel.call(method::cancel()).await?;
    Ok(last)
}
