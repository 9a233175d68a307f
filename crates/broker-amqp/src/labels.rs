//! Tells a queue from another of the same name. A label is the key of a binding, after a number: the highest counts.

use quorate_core::{Ledger, Result};
use quorate_engine::broker::Place;
use quorate_proto::v1::Binding;
use serde::Deserialize;

use crate::amqp::method;
use crate::management::found;
use crate::names::labels_exchange;
use crate::session::Session;

/// The number and the label. They are 0 and empty for a queue that has none.
pub async fn read(session: &Session, at: Place<'_>) -> Result<(u32, String)> {
    #[derive(Deserialize)]
    struct Bound {
        routing_key: String,
    }
    let path = ["bindings", at.vhost, "e", &labels_exchange(at), "q", at.queue];
    let bindings: Option<Vec<Bound>> = found(session.management.get(&path).await)?;
    let labels = bindings.iter().flatten().filter_map(|bound| {
        let (number, label) = bound.routing_key.split_once(' ')?;
        Some((number.parse().ok()?, label.to_owned()))
    });
    Ok(labels.max().unwrap_or((0, String::new())))
}

pub async fn write(session: &Session, at: Place<'_>, label: &str, counted: bool) -> Result<()> {
    let (number, present) = read(session, at).await?;
    if present != label {
        let routing_key = format!("{} {label}", number.saturating_add(1));
        let binding = Binding { source: labels_exchange(at), routing_key, ..Binding::default() };
        let mut channel = session.connections.control.channel_of(at.key).await?;
        channel.call(method::declare_exchange(&binding.source, "direct", true)).await?;
        channel.call(method::bind_queue(at.queue, &binding, true)).await?;
        session.note_binding();
    }
    session.until_saved(at.queue).await;
    if counted {
        session.memory().ledgers.insert(label.into(), (Ledger { position: 0, exact: true }, None));
    }
    Ok(())
}
