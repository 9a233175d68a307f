//! A quorum queue's depth. Its statistics lag, and a passive declare answers 0 when its leader is slow.

use std::time::Duration;

use quorate_core::task::delivery_limit;
use quorate_core::{Observation, Result};
use quorate_engine::broker::{Look, Place};
use quorate_proto::v1::{Depth, Queue};
use tokio::time::{Instant, sleep};

use crate::amqp::Channel;
use crate::session::Session;
use crate::{head, members};

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);
/// A count that has stood for so long is taken to be final.
const STILL_FOR: Duration = Duration::from_millis(1500);
/// The same, for a queue that is then seen to have applied its whole log.
const BRIEFLY: Duration = Duration::from_millis(200);
/// The broker gives a leader 250 ms to count.
const SLOW: Duration = Duration::from_millis(240);
const SLOW_TRIES: u32 = 8;

/// Ready messages, and consumers.
type Count = (u64, u64);

/// None if it does not answer. Whoever holds messages counts as a consumer, so their number stands for the unacknowledged
/// messages, of which it is a lower bound.
pub async fn of_quorum(session: &Session, look: &Look<'_>, queue: &Queue, seen: &Observation) -> Result<Option<Depth>> {
    let (at, control) = (look.at, &session.connections.control);
    let channel = &mut control.channel().await?;
    let depth = |(ready, unacknowledged)| Depth { ready, unacknowledged, ..Depth::default() };
    let mut count = patient_count(channel, at.queue).await?;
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
    // Asking for the head passes through the queue's log, and so proves a 0. But giving it back counts as a delivery, and
    // puts it behind any others that were given back.
    let count = match count.0 == 0 && delivery_limit(queue, seen) != Some(0) {
        true if !head::exists(control, at, queue).await? => Some((0, 0)),
        true => once_returned(channel, at.queue).await?.filter(|count| count.0 > 0),
        false => once_still(session, channel, at, count, seen).await?,
    };
    if needs_barrier && count.is_some() {
        session.memory().settled.insert(at.queue.into());
    }
    Ok(count.map(depth))
}

/// Once nobody holds a message.
async fn once_returned(channel: &mut Channel, queue: &str) -> Result<Option<Count>> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        match channel.count(queue).await? {
            (ready, 0) => return Ok(Some((ready, 0))),
            _ => sleep(POLL).await,
        }
    }
    Ok(None)
}

/// Asks again for a 0 that came late enough to stand for no answer.
async fn patient_count(channel: &mut Channel, queue: &str) -> Result<Count> {
    for _ in 1..SLOW_TRIES {
        let asked = Instant::now();
        match channel.count(queue).await? {
            (0, 0) if asked.elapsed() > SLOW => {}
            count => return Ok(count),
        }
    }
    Ok(channel.count(queue).await?)
}

/// Once earlier publishes have landed. None if the queue is stuck on them.
async fn once_still(
    session: &Session,
    channel: &mut Channel,
    at: Place<'_>,
    mut count: Count,
    seen: &Observation,
) -> Result<Option<Count>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        sleep(BRIEFLY).await;
        let has_applied_all = members::have_applied_all(&session.management, at, seen).await?;
        if has_applied_all.is_none() || count.0 == 0 {
            sleep(STILL_FOR - BRIEFLY).await;
        }
        let before = std::mem::replace(&mut count, channel.count(at.queue).await?);
        if count == before && has_applied_all != Some(false) {
            return Ok(Some(count));
        }
        // One window of publishes does not take so long, so what still changes the count is dead letters or expiry.
        if Instant::now() > deadline {
            return Ok((count != before && count.0 > 0 && before.0 > 0).then_some(count));
        }
    }
}
