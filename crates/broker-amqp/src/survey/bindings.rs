//! Exchanges and bindings.

use quorate_proto::v1::{Binding, Destination, Exchange};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::arguments::{self, Table};
use crate::management::{ApiError, Management};

const OWN_EXCHANGES: [&str; 2] = ["quorate.labels.", "quorate.refill."];

#[derive(Deserialize)]
struct BindingRow {
    source: String,
    destination: String,
    destination_type: String,
    routing_key: String,
    arguments: Table,
    properties_key: String,
}

#[derive(Deserialize)]
struct ExchangeRow {
    name: String,
    r#type: String,
    durable: bool,
    auto_delete: bool,
    arguments: Table,
}

/// All of a queue's but the default exchange's. A queue that is missing has none.
pub(crate) async fn read_bindings(api: &Management, vhost: &str, queue: &str) -> Result<Vec<Binding>, ApiError> {
    match read(api, &["queues", vhost, queue, "bindings"]).await {
        Err(ApiError::NotFound) => api.get::<IgnoredAny>(&["vhosts", vhost]).await.map(|_| Vec::new()),
        outcome => outcome,
    }
}

/// Without Quorate's own.
pub async fn of_vhost(api: &Management, vhost: &str) -> Result<(Vec<Exchange>, Vec<Binding>), ApiError> {
    let paths = (["exchanges", vhost], ["bindings", vhost]);
    let (exchanges, mut bindings) = tokio::try_join!(api.get::<Vec<ExchangeRow>>(&paths.0), read(api, &paths.1))?;
    let is_own = |exchange: &str| OWN_EXCHANGES.iter().any(|start| exchange.starts_with(start));
    bindings.retain(|binding| !is_own(&binding.source));
    let exchanges = exchanges.into_iter().filter(|row| !is_own(&row.name)).map(|row| {
        let ExchangeRow { name, r#type, durable, auto_delete, arguments } = row;
        Exchange { name, r#type, durable, auto_delete, arguments: arguments::as_declared(&arguments), ring: Vec::new() }
    });
    Ok((exchanges.collect(), bindings))
}

async fn read(api: &Management, path: &[&str]) -> Result<Vec<Binding>, ApiError> {
    let rows: Vec<BindingRow> = api.get(path).await.map_err(|error| match error {
        ApiError::Failed(what) => ApiError::Failed(format!(
            "{what}. It does so for a binding that has both arguments and a ~ in its key, or is an MQTT 5 session's: \
             remove that binding, or use agents with their probe"
        )),
        other => other,
    })?;
    let binding = |row: BindingRow| Binding {
        arguments: arguments::of_binding(&row.arguments, &row.properties_key),
        source: row.source,
        destination: Some(Destination { name: row.destination, is_exchange: row.destination_type == "exchange" }),
        routing_key: row.routing_key,
    };
    Ok(rows.into_iter().filter(|row| !row.source.is_empty()).map(binding).collect())
}
