//! Sorts an export's entries by virtual host.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, anyhow, bail, ensure};
use quorate_proto::v1::{
    Argument, Binding, Destination, Exchange, Inventory, Link, Policy, Queue, QueueName, Value, Vhost, value::Kind,
};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::export::{self, DestinationType, Export, Parameter, Scope, Table};

/// By name. Entries that name no host are under the empty name.
#[derive(Default)]
struct Hosts(BTreeMap<String, Vhost>);

impl Hosts {
    fn named(&mut self, name: Option<String>) -> &mut Vhost {
        self.0
            .entry(name.unwrap_or_default())
            .or_insert_with_key(|name| Vhost { name: name.clone(), ..Vhost::default() })
    }
}

pub fn split(mut export: Export) -> Result<Vec<Inventory>> {
    settle_host_names(&mut export)?;
    let mut hosts = Hosts::default();
    for vhost in export.vhosts.into_iter().flatten() {
        let in_metadata = vhost.metadata.and_then(|table| Some(table.0.get("default_queue_type")?.as_str()?.into()));
        hosts.named(Some(vhost.name)).default_queue_type = in_metadata.or(vhost.default_queue_type).unwrap_or_default();
    }
    for mut entry in export.queues.into_iter().flatten() {
        hosts.named(entry.vhost.take()).queues.push(queue(entry));
    }
    for export::Exchange { vhost, name, r#type, durable, auto_delete, arguments: table } in export.exchanges {
        let exchange = Exchange { name, r#type, durable, auto_delete, arguments: arguments(table), ring: Vec::new() };
        hosts.named(vhost).exchanges.push(exchange);
    }
    for entry in export.bindings {
        let is_exchange = entry.destination_type == DestinationType::Exchange;
        hosts.named(entry.vhost).bindings.push(Binding {
            source: entry.source,
            destination: Some(Destination { name: entry.destination, is_exchange }),
            routing_key: entry.routing_key,
            arguments: arguments(entry.arguments),
        });
    }
    for mut entry in export.policies.into_iter().flatten() {
        hosts.named(entry.vhost.take()).policies.push(policy(entry));
    }
    let mut links: BTreeMap<String, Vec<Link>> = BTreeMap::new();
    for parameter in export.parameters {
        let host = hosts.named(parameter.vhost.clone());
        let kind = match parameter.component.as_str() {
            "operator_policy" => {
                host.operator_policies.push(operator_policy(parameter)?);
                continue;
            }
            "shovel" => "shovel",
            "federation-upstream" => "federation",
            _ => continue,
        };
        // The URIs hold credentials, so they stay unread, and a link counts only for the host that defines it.
        let link = Link { kind: kind.into(), name: parameter.name, vhost: host.name.clone(), queues: Vec::new() };
        links.entry(host.name.clone()).or_default().push(link);
    }
    if hosts.0.is_empty() {
        hosts.named(None);
    }

    let broker_version = export.rabbitmq_version.or(export.rabbit_version).unwrap_or_default();
    let foreign: Vec<_> = hosts.0.values().map(|vhost| could_collide(&hosts, &vhost.name)).collect();
    let inventory = |(vhost, foreign_quorum_queues): (Vhost, _)| {
        ensure_unique(&vhost)?;
        Ok(Inventory {
            offline: true,
            broker_version: broker_version.clone(),
            foreign_quorum_queues,
            links: links.remove(&vhost.name).unwrap_or_default(),
            vhost: Some(vhost),
            ..Inventory::default()
        })
    };
    hosts.0.into_values().zip(foreign).map(inventory).collect()
}

/// Refuses a misspelt host, and fills in the host where a single host's export names it in only some entries.
fn settle_host_names(export: &mut Export) -> Result<()> {
    let mut fields: Vec<_> = export.queues.iter_mut().flatten().map(|queue| &mut queue.vhost).collect();
    fields.extend(export.exchanges.iter_mut().map(|exchange| &mut exchange.vhost));
    fields.extend(export.bindings.iter_mut().map(|binding| &mut binding.vhost));
    fields.extend(export.policies.iter_mut().flatten().map(|policy| &mut policy.vhost));
    fields.extend(export.parameters.iter_mut().map(|parameter| &mut parameter.vhost));
    let mut names: HashSet<_> = export.vhosts.iter().flatten().map(|vhost| vhost.name.clone()).collect();
    let lists_hosts = !names.is_empty();
    for name in fields.iter().filter_map(|field| field.as_ref()) {
        if !names.contains(name) {
            // The default host exists without being listed.
            ensure!(
                !lists_hosts || name == "/",
                "an entry is in virtual host {name:?}, which \"vhosts\" does not list; correct one of them"
            );
            names.insert(name.clone());
        }
    }
    if fields.iter().all(|field| field.is_some()) {
        return Ok(());
    }
    ensure!(names.len() <= 1, "it covers several virtual hosts, but an entry names none; give each entry a \"vhost\"");
    let name = names.into_iter().next();
    fields.into_iter().for_each(|field| field.clone_from(&name));
    Ok(())
}

/// Internal names join host and queue with `_`, so only hosts whose names extend one another that way can collide.
fn could_collide(hosts: &Hosts, name: &str) -> Vec<QueueName> {
    let shorter = name.match_indices('_').filter_map(|(end, _)| hosts.0.get(&name[..end]));
    let prefix = format!("{name}_");
    let longer =
        hosts.0.range(prefix.clone()..).map(|(_, host)| host).take_while(|host| host.name.starts_with(&prefix));
    let queues = shorter.chain(longer).flat_map(|host| host.queues.iter().map(move |queue| (host, queue)));
    let quorum = queues.filter(|(_, queue)| queue.r#type == "quorum");
    quorum.map(|(host, queue)| QueueName { vhost: host.name.clone(), name: queue.name.clone() }).collect()
}

fn ensure_unique(vhost: &Vhost) -> Result<()> {
    let mut seen = HashSet::new();
    let queues = vhost.queues.iter().map(|queue| ("queue", &queue.name));
    let policies = vhost.policies.iter().map(|policy| ("policy", &policy.name));
    if let Some((kind, name)) = queues.chain(policies).find(|entry| !seen.insert(*entry)) {
        bail!("{kind} {name:?} is defined twice in virtual host {:?}; remove one", vhost.name);
    }
    Ok(())
}

fn queue(entry: export::Queue) -> Queue {
    let declared = entry.arguments.0.get("x-queue-type").and_then(Json::as_str).or(entry.r#type.as_deref());
    let r#type = match declared {
        None | Some("undefined" | "rabbit_classic_queue") => "classic",
        Some("rabbit_quorum_queue") => "quorum",
        Some(other) => other,
    };
    Queue {
        r#type: r#type.into(),
        name: entry.name,
        durable: entry.durable,
        auto_delete: entry.auto_delete,
        arguments: arguments(entry.arguments),
        ..Queue::default()
    }
}

fn policy(entry: export::Policy) -> Policy {
    Policy {
        name: entry.name,
        pattern: entry.pattern,
        apply_to: json!(entry.apply_to.unwrap_or(Scope::All)).as_str().unwrap_or_default().into(),
        priority: entry.priority.unwrap_or(0),
        definition: entry.definition.0.into_iter().map(|(key, json)| (key, value(json))).collect(),
    }
}

fn operator_policy(parameter: Parameter) -> Result<Policy> {
    let name = parameter.name;
    let entry = Table::deserialize(parameter.value).and_then(|table| export::Policy::deserialize(json!(table.0)));
    let entry = entry.map_err(|error| anyhow!("operator policy {name:?}: {}", super::without_quotation(&error)))?;
    Ok(Policy { name, ..policy(entry) })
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
