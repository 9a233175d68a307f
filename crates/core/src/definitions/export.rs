//! The parts of a definitions export that planning needs. Users and their password hashes are never read.

use serde::Deserialize;

use super::json::{Any, Object, OrComment, Table};

/// An export of one host leaves `vhost` out of every entry.
#[derive(Deserialize)]
pub struct Export {
    pub rabbit_version: Option<String>,
    pub rabbitmq_version: Option<String>,
    pub vhosts: Option<Vec<OrComment<Vhost>>>,
    pub queues: Option<Vec<Object<Queue>>>,
    #[serde(default)]
    pub exchanges: Vec<Object<Exchange>>,
    #[serde(default)]
    pub bindings: Vec<Object<Binding>>,
    pub policies: Option<Vec<OrComment<Policy>>>,
    #[serde(default)]
    pub parameters: Vec<OrComment<Parameter>>,
}

#[derive(Deserialize)]
pub struct Vhost {
    pub name: String,
    /// An import ignores this, and takes the one in `metadata`.
    pub default_queue_type: Option<String>,
    #[serde(default)]
    pub metadata: Table,
    #[serde(default)]
    pub tracing: bool,
}

#[derive(Deserialize)]
pub struct Queue {
    pub vhost: Option<String>,
    pub name: String,
    /// An import ignores this.
    #[serde(default)]
    pub r#type: Any,
    /// An import makes no exclusive queue, but keeps one that says so from the default type.
    #[serde(default)]
    pub exclusive: bool,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Deserialize)]
pub struct Exchange {
    pub vhost: Option<String>,
    pub name: String,
    pub r#type: String,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Deserialize)]
pub struct Binding {
    pub vhost: Option<String>,
    pub source: String,
    pub destination: String,
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}

/// An operator policy's name and host are those of the parameter around it.
#[derive(Deserialize)]
pub struct Policy {
    pub vhost: Option<String>,
    #[serde(default)]
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: Option<Scope>,
    pub priority: Option<f64>,
    pub definition: Table,
}

#[derive(Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Deserialize)]
pub struct Parameter {
    pub vhost: Option<String>,
    pub component: String,
    pub name: String,
    /// Untyped, so that no parse error can quote a credential from it.
    pub value: Any,
}

fn yes() -> bool {
    true
}
