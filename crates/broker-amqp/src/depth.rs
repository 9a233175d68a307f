//! A quorum queue's depth. Its statistics lag, and a passive declare answers 0 when its leader is slow.

use std::time::Duration;

use quorate_core::task::delivery_limit;
use quorate_core::{Observation, Result};
use quorate_engine::broker::Look;
use quorate_proto::v1::{Depth, Queue};
use tokio::time::{Instant, sleep};

use crate::amqp::Channel;
use crate::head;
use crate::session::Session;

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
/// A count that has stood for so long is taken to be final, where the head may not be touched.
const STILL_FOR: Duration = Duration::from_millis(1500);

/// None if it does not answer. Whoever holds messages counts as a consumer, so their number stands for the unacknowledged
/// messages, of which it is a lower bound.
pub async fn of_quorum(session: &Session, look: &Look<'_>, queue: &Queue, seen: &Observation) -> Result<Option<Depth>> {
    let (at, control) = (look.at, &session.connections.control);
    let channel = &mut control.channel().await?;
    let depth = |(ready, unacknowledged)| Depth { ready, unacknowledged, ..Depth::default() };
    let mut count = channel.count(at.queue).await?;
    // With clients about, no depth is a proof or a position.
    if !seen.fenced {
        return Ok(Some(depth(count)));
    }
    if look.evict && count.1 > 0 {
        let Some(returned) = once_returned(channel, at.queue).await? else { return Ok(None) };
        count = returned;
    }
    let needs_barrier = look.barrier && count.1 == 0 && !session.memory().settled.contains(at.queue);
    if !needs_barrier && count != (0, 0) {
        return Ok(Some(depth(count)));
    }
    // Taking the head passes through the queue's log. Giving it back counts as a delivery.
    let limit = delivery_limit(queue, seen);
    let may_take = if count.0 == 0 { limit != Some(0) } else { limit.is_none() };
    let count = match may_take {
        true if !head::exists(control, at, queue).await? => Some((0, 0)),
        true => once_returned(channel, at.queue).await?.filter(|count| count.0 > 0),
        false => once_still(channel, at.queue).await?,
    };
    if needs_barrier && count.is_some() {
        session.memory().settled.insert(at.queue.into());
    }
    Ok(count.map(depth))
}

/// Once nobody holds a message.
async fn once_returned(channel: &mut Channel, queue: &str) -> Result<Option<(u64, u64)>> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        match channel.count(queue).await? {
            (ready, 0) => return Ok(Some((ready, 0))),
            _ => sleep(POLL).await,
        }
    }
    Ok(None)
}

async fn once_still(channel: &mut Channel, queue: &str) -> Result<Option<(u64, u64)>> {
    let before = channel.count(queue).await?;
    sleep(STILL_FOR).await;
    Ok(Some(channel.count(queue).await?).filter(|&after| after == before))
}
