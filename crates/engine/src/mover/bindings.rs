//! Gives a queue its bindings.

use futures::future::{try_join, try_join_all};
use quorate_core::Result;
use quorate_proto::v1::Binding;

use super::attempt::Attempt;
use crate::broker::Channel;

/// A channel makes one binding at a time, and spends most of it waiting for the other nodes.
const BINDING_CHANNELS: usize = 8;
const BINDINGS_A_CALL: usize = 32;

pub async fn bind(attempt: &Attempt<'_>, channel: &mut dyn Channel, bindings: &[&Binding]) -> Result<()> {
    let mut shares = bindings.chunks(bindings.len().div_ceil(BINDING_CHANNELS).max(BINDINGS_A_CALL));
    let Some(first) = shares.next() else { return Ok(()) };
    let others: Vec<_> = shares.map(|share| bind_apart(attempt, share)).collect();
    try_join(bind_in_turn(attempt, channel, first), try_join_all(others)).await.map(drop)
}

async fn bind_apart(attempt: &Attempt<'_>, bindings: &[&Binding]) -> Result<()> {
    bind_in_turn(attempt, &mut *attempt.broker.channel(attempt.at).await?, bindings).await
}

async fn bind_in_turn(attempt: &Attempt<'_>, channel: &mut dyn Channel, bindings: &[&Binding]) -> Result<()> {
    for call in bindings.chunks(BINDINGS_A_CALL) {
        channel.bind(call).await?;
        // Thousands take minutes, which must not pass for a stall.
        attempt.progress.send_modify(|bound| *bound += call.len() as u64);
    }
    Ok(())
}

pub async fn restore_rings(attempt: &Attempt<'_>) -> Result<()> {
    for exchange in &attempt.task.plan.fragile_exchanges {
        if !exchange.ring.is_empty() {
            attempt.broker.restore_ring(attempt.at.vhost, exchange).await?;
        }
    }
    Ok(())
}
