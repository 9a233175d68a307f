//! The parts of a definitions export that planning needs. Users and their password hashes are never read.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

/// An export of one host leaves `vhost` out of every entry.
#[derive(Deserialize)]
#[serde(expecting = "a definitions export")]
pub struct Export {
    pub rabbit_version: Option<String>,
    pub rabbitmq_version: Option<String>,
    pub vhosts: Option<Vec<Vhost>>,
    pub queues: Option<Vec<Queue>>,
    #[serde(default)]
    pub exchanges: Vec<Exchange>,
    #[serde(default)]
    pub bindings: Vec<Binding>,
    pub policies: Option<Vec<Policy>>,
    #[serde(default)]
    pub parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
#[serde(expecting = "a virtual host")]
pub struct Vhost {
    pub name: String,
    pub default_queue_type: Option<String>,
    pub metadata: Option<Table>,
}

#[derive(Deserialize)]
#[serde(expecting = "a queue")]
pub struct Queue {
    pub vhost: Option<String>,
    pub name: String,
    pub r#type: Option<String>,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub arguments: Table,
}

#[derive(Deserialize)]
#[serde(expecting = "an exchange")]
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
#[serde(expecting = "a binding")]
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
#[serde(expecting = "a policy")]
pub struct Policy {
    pub vhost: Option<String>,
    #[serde(default)]
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: Option<Scope>,
    pub priority: Option<i64>,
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
#[serde(expecting = "a parameter")]
pub struct Parameter {
    pub vhost: Option<String>,
    pub component: String,
    pub name: String,
    /// Untyped, so that no parse error can quote a credential from it.
    pub value: Value,
}

fn yes() -> bool {
    true
}

/// An object. Some versions write an empty one as `[]`, and a nested one as a list of pairs.
#[derive(Default)]
pub struct Table(pub BTreeMap<String, Value>);

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Table::default())
    }
}

impl<'de> Visitor<'de> for Table {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = entries.next_entry()? {
            self.0.insert(key, value);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pairs: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = pairs.next_element()? {
            self.0.insert(key, value);
        }
        Ok(self)
    }
}
