//! A queue as the management API shows it without statistics.

use std::collections::BTreeMap;
use std::fmt;

use quorate_proto::v1::{Depth, Queue, Value};
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value as Json};

use super::arguments::{self, Table};

/// What a queue's own process would say is missing or null while that process is down.
#[derive(Clone, Debug, Deserialize)]
#[serde(remote = "Self")]
pub struct Row {
    pub name: String,
    r#type: String,
    durable: bool,
    auto_delete: bool,
    exclusive: Option<bool>,
    arguments: Table,
    state: Option<Json>,
    node: Option<String>,
    leader: Option<String>,
    members: Option<Vec<String>>,
    pub online: Option<Vec<String>>,
    slave_nodes: Option<Vec<String>>,
    synchronised_slave_nodes: Option<Vec<String>>,
    policy: Option<String>,
    effective_policy_definition: Option<Table>,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(skip)]
    names_policy: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Counts {
    messages_ready: Option<u64>,
    messages_unacknowledged: Option<u64>,
}

/// What the broker has said of a queue's policies.
pub enum Told<'a> {
    /// Merged with the operator policy.
    Definition(&'a Table),
    Name(&'a str),
    NoPolicy,
    Nothing,
}

/// The broker sometimes names a queue type by its module.
pub fn type_name(name: &str) -> &str {
    name.strip_prefix("rabbit_").and_then(|name| name.strip_suffix("_queue")).unwrap_or(name)
}

impl Counts {
    pub fn depth(self) -> Option<Depth> {
        Some(Depth { ready: self.messages_ready?, unacknowledged: self.messages_unacknowledged?, ..Depth::default() })
    }
}

impl Row {
    pub fn kind(&self) -> &str {
        type_name(&self.r#type)
    }

    pub fn is_classic(&self) -> bool {
        self.kind() == "classic"
    }

    /// False for the stub that the broker gives for a queue that has stopped or crashed.
    pub fn is_whole(&self) -> bool {
        self.node.is_some() || self.members.is_some()
    }

    /// A queue's process answers from its own copy of its record, which does not follow changes such as its mirrors'.
    pub fn with_record(self, Self { arguments, slave_nodes, synchronised_slave_nodes, .. }: Self) -> Self {
        Self { arguments, slave_nodes, synchronised_slave_nodes, ..self }
    }

    /// For the answer to a request that gives the policy's name, if there is one.
    pub fn naming_policy(self) -> Self {
        Self { names_policy: self.is_whole(), ..self }
    }

    pub fn policy(&self) -> Told<'_> {
        let is_down = self.state.as_ref().is_some_and(|state| state == "down");
        match (&self.effective_policy_definition, &self.policy) {
            (Some(definition), _) => Told::Definition(definition),
            (_, Some(name)) => Told::Name(name),
            _ if self.names_policy && !is_down => Told::NoPolicy,
            _ => Told::Nothing,
        }
    }

    /// Only a classic queue's counts are live.
    pub fn queue(&self, effective_policy: BTreeMap<String, Value>) -> Queue {
        let leader = self.leader.iter().chain(&self.node).next().cloned().unwrap_or_default();
        let mirrors = self.slave_nodes.iter().flatten();
        let is_synchronised = |node| self.synchronised_slave_nodes.iter().flatten().any(|other| other == node);
        let followers = self.members.iter().flatten().filter(|&node| *node != leader);
        Queue {
            name: self.name.clone(),
            r#type: self.kind().into(),
            durable: self.durable,
            auto_delete: self.auto_delete,
            exclusive: self.exclusive == Some(true),
            arguments: arguments::as_declared(&self.arguments),
            effective_policy,
            replicas: mirrors.clone().chain(followers).cloned().collect(),
            unsynchronised: mirrors.filter(|&node| !is_synchronised(node)).cloned().collect(),
            depth: self.counts.depth().filter(|_| self.is_classic()),
            leader,
            ..Queue::default()
        }
    }
}

impl<'de> Deserialize<'de> for Row {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::deserialize(deserializer.deserialize_map(RepeatedKeys)?).map_err(Error::custom)
    }
}

/// A quorum queue's keys can come twice. Of two lists called `online`, the longer only says which nodes run.
struct RepeatedKeys;

impl<'de> Visitor<'de> for RepeatedKeys {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a queue")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Json, A::Error> {
        let mut all = Map::new();
        while let Some((key, value)) = entries.next_entry::<String, Json>()? {
            match (all.get_mut(&key), value) {
                (Some(Json::Array(first)), Json::Array(second)) => first.retain(|node| second.contains(node)),
                // How the broker writes a leader or a count that it does not know.
                (_, Json::String(text)) if text == "undefined" && key != "name" && key != "policy" => {}
                (_, Json::Null) | (Some(_), _) => {}
                (None, value) => drop(all.insert(key, value)),
            }
        }
        Ok(all.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMON: &str = r#""name":"q","durable":true,"auto_delete":false,"arguments":{}"#;

    #[test]
    fn a_member_is_online_only_if_both_lists_say_so() {
        let text = format!(r#"{{{COMMON},"type":"quorum","online":["a","b","c"],"online":["a","c"],"type":"quorum"}}"#);
        let row: Row = serde_json::from_str(&text).expect("a row");
        assert_eq!(row.online, Some(vec!["a".into(), "c".into()]));
    }

    #[test]
    fn a_stopped_queue_has_no_depth() {
        let text = format!(r#"{{{COMMON},"type":"rabbit_classic_queue","exclusive":null,"totals":null}}"#);
        let row: Row = serde_json::from_str(&text).expect("a row");
        assert_eq!((row.is_classic(), row.is_whole(), row.counts.depth()), (true, false, None));
    }
}
