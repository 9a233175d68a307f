//! What a broker would hold after importing an export, by virtual host.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, anyhow};
use quorate_proto::v1::{Argument, Binding, Destination, Exchange, Link, Policy, Queue, Value, Vhost, value::Kind};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{
    export::{self, DestinationType, Export, Parameter, Scope},
    json::{Object, Table, without_quotation},
    notes::{self, Notes},
};

/// One virtual host's entries, by name where a name can come twice.
#[derive(Default)]
pub struct Host {
    vhost: Vhost,
    queues: BTreeMap<String, Queue>,
    exchanges: BTreeMap<String, Exchange>,
    /// Policies, then operator policies. Each has its exact priority and its place in the file.
    policies: [HashMap<String, (f64, usize, Policy)>; 2],
    links: BTreeSet<(&'static str, String)>,
}

/// Entries that name no virtual host are under the empty name.
pub fn hosts(export: Export, notes: &mut Notes) -> Result<BTreeMap<String, Host>> {
    let mut hosts = BTreeMap::new();
    for entry in export.vhosts.into_iter().flatten().filter_map(|entry| entry.0) {
        named(&mut hosts, Some(entry.name.clone())).describe(entry, notes);
    }
    for Object(mut entry) in export.queues.into_iter().flatten() {
        named(&mut hosts, entry.vhost.take()).add_queue(entry, notes);
    }
    for Object(mut entry) in export.exchanges {
        named(&mut hosts, entry.vhost.take()).add_exchange(entry, notes);
    }
    for Object(entry) in export.bindings {
        let is_exchange = entry.destination_type == DestinationType::Exchange;
        named(&mut hosts, entry.vhost).vhost.bindings.push(Binding {
            source: entry.source,
            destination: Some(Destination { name: entry.destination, is_exchange }),
            routing_key: entry.routing_key,
            arguments: arguments(entry.arguments),
        });
    }
    for (place, mut entry) in export.policies.into_iter().flatten().filter_map(|entry| entry.0).enumerate() {
        named(&mut hosts, entry.vhost.take()).add_policy(false, place, entry, notes);
    }
    for (place, mut entry) in export.parameters.into_iter().filter_map(|entry| entry.0).enumerate() {
        named(&mut hosts, entry.vhost.take()).add_parameter(place, entry, notes)?;
    }
    if hosts.is_empty() {
        named(&mut hosts, None);
    }
    Ok(hosts)
}

fn named(hosts: &mut BTreeMap<String, Host>, name: Option<String>) -> &mut Host {
    let new = |name: &String| Host { vhost: Vhost { name: name.clone(), ..Vhost::default() }, ..Host::default() };
    hosts.entry(name.unwrap_or_default()).or_insert_with_key(new)
}

impl Host {
    fn describe(&mut self, entry: export::Vhost, notes: &mut Notes) {
        let default = queue_type(entry.metadata.0.get("default_queue_type").and_then(Json::as_str));
        if queue_type(entry.default_queue_type.as_deref()).is_some_and(|outside| Some(outside) != default) {
            notes.add(notes::DEFAULT_IGNORED, "virtual host", &entry.name, "");
        }
        self.vhost.default_queue_type = default.unwrap_or_default().into();
        self.vhost.tracing = entry.tracing;
    }

    fn add_queue(&mut self, entry: export::Queue, notes: &mut Notes) {
        let mut note = |note| notes.add(note, "queue", &entry.name, &self.vhost.name);
        let can_replicate = entry.durable && !entry.auto_delete;
        let default = queue_type(Some(&self.vhost.default_queue_type));
        let argument = entry.arguments.0.get("x-queue-type");
        let declared = queue_type(argument.and_then(Json::as_str));
        let takes_default = argument.is_some() || (can_replicate && !entry.exclusive);
        let r#type = declared.or(default.filter(|_| takes_default)).unwrap_or("classic").to_owned();
        if entry.name.starts_with("amq.") {
            return note(notes::RESERVED_NAME);
        }
        if matches!(&*r#type, "quorum" | "stream") && !can_replicate {
            return note(notes::IMPOSSIBLE);
        }
        match queue_type(entry.r#type.0.as_str()) {
            Some(stated) if stated == r#type => {}
            _ if declared.is_none() && r#type != "classic" => note(notes::TYPE_BY_DEFAULT),
            Some(_) => note(notes::TYPE_IGNORED),
            None => {}
        }
        let (name, durable, auto_delete) = (entry.name.clone(), entry.durable, entry.auto_delete);
        let queue =
            Queue { name, r#type, durable, auto_delete, arguments: arguments(entry.arguments), ..Queue::default() };
        if !keep_first(&mut self.queues, &entry.name, queue) {
            note(notes::FIRST_COUNTS);
        }
    }

    fn add_exchange(&mut self, entry: export::Exchange, notes: &mut Notes) {
        let export::Exchange { name, r#type, durable, auto_delete, arguments: table, .. } = entry;
        // The broker's own exchanges stay as they are.
        if name.is_empty() || name.starts_with("amq.") {
            return;
        }
        let arguments = arguments(table);
        let exchange = Exchange { name: name.clone(), r#type, durable, auto_delete, arguments, ring: Vec::new() };
        if !keep_first(&mut self.exchanges, &name, exchange) {
            notes.add(notes::FIRST_COUNTS, "exchange", &name, &self.vhost.name);
        }
    }

    fn add_policy(&mut self, is_operator: bool, place: usize, entry: export::Policy, notes: &mut Notes) {
        let priority = entry.priority.unwrap_or(0.0);
        let policy = Policy {
            name: entry.name.clone(),
            pattern: entry.pattern,
            apply_to: json!(entry.apply_to.unwrap_or(Scope::All)).as_str().unwrap_or_default().into(),
            priority: priority as i64,
            definition: entry.definition.0.into_iter().map(|(key, json)| (key, value(json))).collect(),
        };
        if self.policies[usize::from(is_operator)].insert(entry.name.clone(), (priority, place, policy)).is_some() {
            let kind = if is_operator { "operator policy" } else { "policy" };
            notes.add(notes::LAST_COUNTS, kind, &entry.name, &self.vhost.name);
        }
    }

    fn add_parameter(&mut self, place: usize, entry: Parameter, notes: &mut Notes) -> Result<()> {
        let name = entry.name;
        match entry.component.as_str() {
            "operator_policy" => {
                let policy =
                    Table::deserialize(entry.value.0).and_then(|table| export::Policy::deserialize(json!(table.0)));
                let policy =
                    policy.map_err(|error| anyhow!("operator policy {name:?}: {}", without_quotation(&error)))?;
                self.add_policy(true, place, export::Policy { name, ..policy }, notes);
            }
            // The URIs hold credentials, so they stay unread, and a link counts only for the host that defines it.
            "shovel" => drop(self.links.insert(("shovel", name))),
            "federation-upstream" => drop(self.links.insert(("federation", name))),
            _ => {}
        }
        Ok(())
    }

    pub fn finish(self) -> (Vhost, Vec<Link>) {
        let [policies, operator_policies] = self.policies.map(|by_name| {
            let mut ranked: Vec<_> = by_name.into_values().collect();
            ranked.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
            ranked.into_iter().map(|(.., policy)| policy).collect()
        });
        let link = |(kind, name): (&str, _)| Link {
            kind: kind.into(),
            name,
            vhost: self.vhost.name.clone(),
            queues: Vec::new(),
        };
        let links = self.links.into_iter().map(link).collect();
        let (queues, exchanges) = (self.queues.into_values().collect(), self.exchanges.into_values().collect());
        (Vhost { queues, exchanges, policies, operator_policies, ..self.vhost }, links)
    }
}

/// Gives false if the name was taken by something different.
fn keep_first<T: PartialEq>(all: &mut BTreeMap<String, T>, name: &str, new: T) -> bool {
    match all.get(name) {
        Some(first) => *first == new,
        None => all.insert(name.into(), new).is_none(),
    }
}

fn queue_type(name: Option<&str>) -> Option<&str> {
    match name? {
        "" | "undefined" => None,
        "rabbit_classic_queue" => Some("classic"),
        "rabbit_quorum_queue" => Some("quorum"),
        "rabbit_stream_queue" => Some("stream"),
        other => Some(other),
    }
}

fn arguments(table: Table) -> Vec<Argument> {
    table.0.into_iter().map(|(name, json)| Argument { name, value: Some(value(json)), ..Argument::default() }).collect()
}

pub fn value(json: Json) -> Value {
    let kind = match json {
        Json::String(text) => Kind::Text(text),
        Json::Bool(flag) => Kind::Flag(flag),
        other => other.as_i64().map_or_else(|| Kind::Other(other.to_string()), Kind::Integer),
    };
    Value { kind: Some(kind) }
}
