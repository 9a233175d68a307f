//! One queue's state, from the management API and, where that would lag, from AMQP.

use std::collections::HashSet;

use futures::future::{try_join, try_join_all};
use quorate_core::{Fault, Observation, Result};
use quorate_engine::broker::{Look, Place};
use serde::de::IgnoredAny;

use crate::amqp::AmqpError;
use crate::management::found;
use crate::session::Session;
use crate::survey::{read_bindings, read_queue};
use crate::topology::require_copyable;
use crate::{depth, labels, members, names};

/// The management API does not show it. Assuming a short one costs only a few more acknowledgements.
const CONSUMER_TIMEOUT_MS: u64 = 2000;

pub async fn observe(session: &Session, look: &Look<'_>) -> Result<Observation> {
    let (Session { management, .. }, at) = (session, look.at);
    if look.evict {
        session.evict(at.key).await;
        session.doubt(at.queue);
    }
    let view = session.views.get(management, at.vhost, &session.connections).await?;
    let running_nodes: Vec<_> = view.nodes.iter().filter(|node| node.running).map(|node| node.name.clone()).collect();
    let mut seen = Observation {
        consumer_timeout_ms: Some(CONSUMER_TIMEOUT_MS),
        default_queue_type: view.default_queue_type.clone(),
        limits_deliveries: view.limits_deliveries,
        nodes: view.nodes.len(),
        running_nodes,
        partitioned: view.nodes.iter().any(|node| !node.partitions.is_empty()),
        fenced: view.fenced,
        ..Observation::default()
    };
    let queue = async { Ok(read_queue(management, at.vhost, at.queue, &view.policies).await?) };
    match try_join(queue, labels::read(session, at)).await? {
        (None, _) => require_missing(session, at).await?,
        (Some((mut queue, online)), (_, label)) => {
            if queue.r#type == "quorum" {
                seen.absent_members = members::absent(management, at, &view, &queue, &online).await?;
                let may_be_half_made = label.is_empty() && !session.memory().declared.contains(at.queue);
                if may_be_half_made && members::were_never_led(management, at, &seen).await? {
                    seen.absent_members = queue.replicas.iter().chain([&queue.leader]).cloned().collect();
                }
                let is_there = |node: &String| online.contains(node) && !seen.absent_members.contains(node);
                let has_leader = is_there(&queue.leader) && 2 * online.len() > queue.replicas.len() + 1;
                queue.depth = if has_leader { depth::of_quorum(session, look, &queue, &seen).await? } else { None };
            }
            let ledger = look.ledger.as_ref().and_then(|name| session.memory().ledgers.get(name).cloned());
            let holds = |leader: &Option<String>| leader.as_ref().is_none_or(|leader| *leader == queue.leader);
            seen.ledger = ledger.filter(|(_, leader)| holds(leader)).map(|(ledger, _)| ledger);
            (seen.queue, seen.label) = (Some(queue), label);
        }
    }
    if let Some(exchanges) = &look.exchanges {
        add_bindings(session, at, exchanges, &mut seen).await?;
    }
    // Getting back in changes the fence, so nothing that was read meanwhile counts.
    session.connections.require_open().map(|()| seen)
}

/// The management API does not know a durable queue whose node is down either.
async fn require_missing(session: &Session, at: Place<'_>) -> Result<()> {
    match session.connections.control.channel().await?.count(at.queue).await {
        Err(AmqpError::Closed { code: AmqpError::NOT_FOUND, text }) if text.starts_with("NOT_FOUND - no queue") => {
            Ok(())
        }
        Err(error) => Err(Fault::unavailable(error)),
        Ok(_) => Err(Fault::unavailable("the nodes disagree on whether the queue exists")),
    }
}

async fn add_bindings(session: &Session, at: Place<'_>, exchanges: &[&str], seen: &mut Observation) -> Result<()> {
    if seen.queue.is_some() {
        let bindings = found(read_bindings(&session.management, at.vhost, at.queue).await)?;
        seen.bindings = bindings.ok_or_else(|| Fault::unavailable("the queue was deleted as it was being read"))?;
        seen.bindings.retain(|binding| names::run_of(&binding.source).is_none());
    }
    match require_copyable(&seen.bindings) {
        Ok(()) => session.memory().irreplaceable.remove(at.queue),
        Err(refusal) => session.memory().irreplaceable.insert(at.queue.into(), refusal),
    };
    let bound: HashSet<_> = seen.bindings.iter().map(|binding| binding.source.as_str()).collect();
    let mut lookups = Vec::new();
    for &name in exchanges.iter().filter(|name| !bound.contains(**name)) {
        lookups.push(async move {
            let exchange = found(session.management.get::<IgnoredAny>(&["exchanges", at.vhost, name]).await);
            exchange.map(|exchange| exchange.is_none().then(|| name.to_owned()))
        });
    }
    seen.missing_exchanges = try_join_all(lookups).await?.into_iter().flatten().collect();
    Ok(())
}
