//! A virtual host's connections, which are live, and their consumers, which only statistics show.

use std::collections::{HashMap, HashSet};

use quorate_proto::v1::{Client, Consumer};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::arguments::Table;
use crate::management::{ApiError, Management};

#[derive(Default)]
pub struct Clients {
    pub connections: u32,
    pub consumers: Vec<Consumer>,
    pub notable: Vec<Client>,
    /// True when there are connections, and the broker keeps no statistics.
    pub are_hidden: bool,
}

#[derive(Deserialize)]
struct Connection {
    name: String,
    #[serde(default)]
    vhost: Json,
    #[serde(default)]
    protocol: Json,
    #[serde(default)]
    client_properties: Json,
}

#[derive(Deserialize)]
struct Channel {
    #[serde(default)]
    name: Json,
    #[serde(default)]
    global_prefetch_count: Json,
}

#[derive(Deserialize)]
struct ConsumerRow {
    queue: Json,
    /// Empty until the channel's own statistics arrive.
    #[serde(default)]
    channel_details: Json,
    exclusive: bool,
    ack_required: bool,
    prefetch_count: u64,
    arguments: Table,
}

pub async fn read(api: &Management, vhost: &str) -> Result<Clients, ApiError> {
    let live: Vec<Connection> = api.get_always("connections").await?;
    let live: HashSet<_> = live.iter().filter(|it| it.vhost == vhost).map(|it| it.name.as_str()).collect();
    let counted = Clients { connections: live.len().try_into().unwrap_or(u32::MAX), ..Clients::default() };
    if live.is_empty() {
        return Ok(counted);
    }
    let statistics = tokio::try_join!(
        rows::<ConsumerRow>(api, ["consumers", vhost].into(), ""),
        rows::<Channel>(api, ["vhosts", vhost, "channels"].into(), "columns=name,global_prefetch_count"),
        rows::<Connection>(api, ["vhosts", vhost, "connections"].into(), "columns=name,protocol,client_properties"),
    );
    let (consumers, channels, connections) = match statistics {
        Err(ApiError::Rejected(_)) => return Ok(Clients { are_hidden: true, ..counted }),
        other => other?,
    };
    // Statistics outlast a connection by seconds.
    let connections = connections.iter().map(|it| (it.name.as_str(), it));
    let connections: HashMap<_, _> = connections.filter(|(name, _)| live.contains(name)).collect();
    let shared = channels.iter().filter(|it| it.global_prefetch_count.as_u64().is_some_and(|count| count > 0));
    let shared: HashSet<_> = shared.filter_map(|channel| channel.name.as_str()).collect();
    let consumer = |row: ConsumerRow| {
        let channel = |key: &str| row.channel_details[key].as_str();
        let name = channel("connection_name").filter(|name| live.contains(name))?;
        let connection = connections.get(name);
        Some(Consumer {
            queue: row.queue["name"].as_str()?.into(),
            connection: name.into(),
            user: channel("user").unwrap_or_default().into(),
            exclusive: row.exclusive,
            global_qos: channel("name").is_some_and(|name| shared.contains(name)),
            arguments: row.arguments.0.keys().cloned().collect(),
            auto_ack: !row.ack_required,
            unlimited_prefetch: row.prefetch_count == 0,
            protocol: connection.map(|it| it.protocol()).unwrap_or_default().into(),
            client_name: connection
                .and_then(|it| it.client_properties["connection_name"].as_str())
                .unwrap_or_default()
                .into(),
        })
    };
    let mut notable: Vec<_> = connections.values().filter_map(|connection| connection.notable()).collect();
    notable.sort_by(|one, other| one.connection.cmp(&other.connection));
    Ok(Clients { consumers: consumers.into_iter().filter_map(consumer).collect(), notable, ..counted })
}

async fn rows<T: DeserializeOwned>(api: &Management, path: Vec<&str>, query: &str) -> Result<Vec<T>, ApiError> {
    api.query(&path, query).await
}

impl Connection {
    /// Without its version.
    fn protocol(&self) -> &str {
        let protocol = self.protocol.as_str().unwrap_or_default();
        protocol.split(|c: char| c.is_ascii_digit()).next().unwrap_or_default().trim_end()
    }

    fn notable(&self) -> Option<Client> {
        let will = match self.protocol() {
            "MQTT" | "Web MQTT" => None,
            "stream" => Some(false),
            _ => return None,
        };
        Some(Client { connection: self.name.clone(), protocol: self.protocol().into(), will })
    }
}
