//! A virtual host's settings and topology.

use quorate_proto::v1::{Limits, Queue, QueueName, Vhost};
use serde::Deserialize;
use serde_json::Value as Json;

use super::arguments::Table;
use super::policies::Policies;
use super::row::{Row, type_name};
use super::{bindings, depths, listing, scratch};
use crate::management::{ApiError, Management};

#[derive(Deserialize)]
pub struct Description {
    #[serde(default)]
    tracing: bool,
    default_queue_type: Option<String>,
    /// By node. It leaves out those that are down.
    #[serde(default)]
    pub cluster_state: Table,
}

pub async fn describe(api: &Management, vhost: &str) -> Result<Description, ApiError> {
    api.get(&["vhosts", vhost]).await
}

/// Everything but its clients.
pub async fn read(api: &Management, vhost: &str, description: Description) -> Result<Vhost, ApiError> {
    let (limits, (queues, policies), (exchanges, bindings)) =
        tokio::try_join!(limits(api, vhost), queues(api, vhost), bindings::of_vhost(api, vhost))?;
    let default = description.default_queue_type.as_deref().map(type_name).filter(|name| *name != "undefined");
    Ok(Vhost {
        name: vhost.into(),
        default_queue_type: default.unwrap_or_default().into(),
        limits: Some(limits),
        tracing: description.tracing,
        queues,
        exchanges,
        bindings,
        policies: policies.ordinary,
        operator_policies: policies.operator,
        ..Vhost::default()
    })
}

async fn limits(api: &Management, vhost: &str) -> Result<Limits, ApiError> {
    #[derive(Deserialize)]
    struct Row {
        value: Table,
    }
    let rows: Vec<Row> = api.get(&["vhost-limits", vhost]).await?;
    let limit = |name| rows.first()?.value.0.get(name).and_then(Json::as_i64);
    Ok(Limits { max_connections: limit("max-connections"), max_queues: limit("max-queues") })
}

async fn queues(api: &Management, vhost: &str) -> Result<(Vec<Queue>, Policies), ApiError> {
    let (policies, mut rows, live) =
        tokio::try_join!(Policies::read(api, vhost), listing::defined(api, vhost), listing::live(api, vhost))?;
    for (name, row) in live.into_iter().filter(|(_, row)| row.is_classic()) {
        let row = rows.remove(&name).into_iter().fold(row, Row::with_record);
        rows.insert(name, row);
    }
    rows.retain(|name, _| !name.starts_with(scratch::SCRATCH_QUEUES));
    let is_stale = rows.values().any(|row| policies.are_older_than(row));
    let policies = if is_stale { Policies::read(api, vhost).await? } else { policies };
    let mut queues: Vec<_> = {
        let applied = policies.applied();
        rows.values().map(|row| applied.queue(row)).collect()
    };
    depths::complete(api, vhost, &mut queues).await?;
    Ok((queues, policies))
}

/// Those whose internal name, `VHOST_QUEUE`, could be that of a queue here.
pub async fn foreign_quorum_queues(api: &Management, vhost: &str) -> Result<Vec<QueueName>, ApiError> {
    #[derive(Deserialize)]
    struct Row {
        name: String,
        #[serde(default)]
        vhost: String,
        #[serde(default)]
        r#type: String,
    }
    let prefix = |name: &str| format!("{}_", if name == "/" { "%2F" } else { name });
    let own = prefix(vhost);
    let is_near = |other: &str| other != vhost && (prefix(other).starts_with(&own) || own.starts_with(&prefix(other)));
    if !api.get_always::<Vec<Row>>("vhosts").await?.iter().any(|other| is_near(&other.name)) {
        return Ok(Vec::new());
    }
    // Only the listing of all virtual hosts needs no permissions on them.
    let rows: Vec<Row> = api.query(&["queues"], "disable_stats=true&columns=name,vhost,type").await?;
    let near = rows.into_iter().filter(|row| row.r#type == "quorum" && is_near(&row.vhost));
    Ok(near.map(|Row { name, vhost, .. }| QueueName { vhost, name }).collect())
}
