//! The plug: a message with no TTL at a queue's head, behind which nothing expires.

use quorate_core::model::Backlog;
use quorate_core::{Fault, Result};

use super::attempt::Attempt;
use crate::broker::{Look, OwnMessage, Window};
use crate::failpoints;

pub async fn plug(Attempt { broker, at, .. }: &Attempt<'_>) -> Result<()> {
    let mut publisher = broker.publish(*at, Window::WIDE, None).await?;
    publisher.publish(&broker.encode(OwnMessage::Plug), 1).await?;
    publisher.settle().await
}

pub async fn unplug(attempt: &Attempt<'_>) -> Result<()> {
    let Attempt { broker, at, .. } = *attempt;
    let seen = attempt.observe(Look { barrier: true, ..attempt.look(true) }).await?;
    if seen.is_dead() || seen.depth()?.is_none_or(|depth| depth.messages() == 0) || !broker.may_be_plugged(at).await? {
        return Ok(());
    }
    broker.unplug(at).await?;
    failpoints::crash_at("agent.release.unplugged");
    // A queue that lost its leader just then has the plug back.
    if !seen.is_classic() && broker.may_be_plugged(at).await? {
        return Err(Fault::unavailable("the plug is still in the queue"));
    }
    Ok(())
}
