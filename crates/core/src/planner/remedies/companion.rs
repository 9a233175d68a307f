//! Writes the policies that keep today's behaviour on quorum queues, as a definitions file.

use std::collections::BTreeMap;

use quorate_proto::v1::{Staging, Value};
use serde_json::{Map, json};

use crate::planner::{
    causes,
    declaration::{CLASSIC, QUORUM, Settings, integer},
    findings::Findings,
    host::{Host, Subject},
    keys::is_behaviour,
    pattern::escape,
    policy::{Layer, json},
    selection::Selection,
};

/// PCRE refuses a pattern that compiles to more than 64 KiB, at two bytes a character.
const MAX_PATTERN_BYTES: usize = 8 << 10;

type JsonDefinition = Map<String, serde_json::Value>;

struct Companion {
    name: String,
    pattern: String,
    priority: i64,
    definition: JsonDefinition,
}

/// Queues that have one policy today and need the same definition afterwards.
struct Need<'a> {
    definition: JsonDefinition,
    queues: Vec<&'a str>,
    /// Whether some policy would apply to one of them as a quorum queue.
    is_contested: bool,
}

/// Empty when no policy is needed.
pub fn file(host: &Host, selection: &Selection, findings: &Findings) -> String {
    let affected = |cause| host.subjects.iter().filter(move |s| selection.is_chosen(s.id) && findings.has(s.id, cause));
    let changed: Vec<_> = affected(&causes::POLICY_CHANGE).collect();
    let needs_shield = affected(&causes::STAGING_POLICY).next().is_some();
    let (mut policies, mut parameters) = (Vec::new(), Vec::new());
    for (side, layer) in host.policies.layers.iter().enumerate() {
        let mut companions = keep_behaviour(host, side, &changed);
        if needs_shield && !layer.ranked.is_empty() {
            companions.push(Companion {
                name: "quorate-staging".into(),
                pattern: "^tmp_[0-9]{13}_".into(),
                priority: layer.top_priority().saturating_add(1),
                definition: or_inert(host, Map::new(), layer),
            });
        }
        let mut names = layer.names();
        for Companion { name: stem, pattern, priority, mut definition } in companions {
            let name = names.take(&stem);
            let apply_to = scope(host, layer, "quorum_queues", &mut definition);
            let mut entry =
                json!({"pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition});
            if layer.is_operator {
                entry = json!({"component": "operator_policy", "value": entry});
            }
            entry["name"] = json!(name);
            if !host.vhost.name.is_empty() {
                entry["vhost"] = json!(host.vhost.name);
            }
            if layer.is_operator { &mut parameters } else { &mut policies }.push(entry);
        }
    }
    if policies.is_empty() && parameters.is_empty() {
        return String::new();
    }
    format!("{:#}", json!({"policies": policies, "parameters": parameters}))
}

fn keep_behaviour(host: &Host, side: usize, changed: &[&Subject]) -> Vec<Companion> {
    let layer = &host.policies.layers[side];
    let mut needs: BTreeMap<(Option<usize>, String), Need> = BTreeMap::new();
    for subject in changed {
        let [now, next] = [CLASSIC, QUORUM].map(|kind| layer.applicable(&subject.matches[side], kind).next());
        let [before, after] = [now, next].map(|winner| winner.into_iter().flat_map(|(_, policy)| &policy.definition));
        let behaviour = before.filter(|(key, value)| is_behaviour(key) && !argument_overrides(subject, key, value));
        let storage = after.clone().filter(|(key, _)| !is_behaviour(key));
        let definition = to_json(behaviour.chain(storage));
        if definition != to_json(after) {
            let key = (now.map(|(rank, _)| rank), json!(definition).to_string());
            let need = needs.entry(key).or_insert(Need { definition, queues: Vec::new(), is_contested: false });
            need.queues.push(subject.name());
            need.is_contested |= next.is_some();
        }
    }

    // How many present or future quorum queues each policy's pattern matches.
    let mut reach = vec![0; layer.ranked.len()];
    for subject in host.subjects.iter().filter(|s| s.target.is_some() || s.now.r#type == QUORUM) {
        subject.matches[side].iter().for_each(|&rank| reach[rank] += 1);
    }
    let mut companions = Vec::new();
    for ((rank, _), need) in needs {
        let name = format!("quorate-{}", rank.map_or("unchanged", |rank| &layer.ranked[rank].name));
        let definition = or_inert(host, need.definition, layer);
        // The original pattern also covers queues declared later, so it is kept where it catches no other queue.
        let may_keep_pattern = !need.is_contested && host.options.staging() != Staging::Queue;
        match rank.filter(|&rank| may_keep_pattern && reach[rank] == need.queues.len()).map(|rank| layer.ranked[rank]) {
            Some(original) => {
                companions.push(Companion {
                    name,
                    pattern: original.pattern.clone(),
                    priority: original.priority,
                    definition,
                });
            }
            None => companions.extend(exact_patterns(&need.queues).into_iter().map(|pattern| Companion {
                name: name.clone(),
                pattern,
                priority: layer.top_priority(),
                definition: definition.clone(),
            })),
        }
    }
    companions
}

/// Whether an argument beats this policy value today, but would lose to it on a quorum queue.
fn argument_overrides(subject: &Subject, key: &str, value: &Value) -> bool {
    subject.now.argument(key).is_some_and(|argument| match key {
        "overflow" => true,
        "expires" => integer(argument) < integer(value),
        _ => false,
    })
}

pub(super) fn exact_patterns(names: &[&str]) -> Vec<String> {
    let mut alternations: Vec<String> = Vec::new();
    for name in names.iter().map(|name| escape(name)) {
        match alternations.last_mut().filter(|last| last.len() + name.len() < MAX_PATTERN_BYTES) {
            Some(last) => last.extend(["|", &name]),
            None => alternations.push(name),
        }
    }
    alternations.iter().map(|names| format!("^(?:{names})$")).collect()
}

/// The `apply-to` that this broker takes for the wanted one. Before 3.12 a policy is kept to one type of queue by a key
/// that changes nothing, and that the other type does not support. An operator policy cannot mirror there, so it needs
/// none.
pub(super) fn scope<'a>(host: &Host, layer: &Layer, wanted: &'a str, definition: &mut JsonDefinition) -> &'a str {
    let (key, value) = match wanted {
        _ if host.has_scopes_by_type() => return wanted,
        "quorum_queues" => ("queue-leader-locator", "client-local"),
        "classic_queues" => ("queue-mode", "default"),
        _ => return wanted,
    };
    if !layer.is_operator {
        definition.entry(key).or_insert(json!(value));
    }
    "queues"
}

/// The broker refuses an empty definition, so one that only outranks others holds a key that changes nothing.
fn or_inert(host: &Host, mut definition: JsonDefinition, layer: &Layer) -> JsonDefinition {
    if definition.is_empty() && layer.is_operator {
        // Not every release before 3.12 takes the first in an operator policy.
        let (key, value) = if host.has_scopes_by_type() { ("queue-version", 2) } else { ("max-in-memory-length", 0) };
        definition.insert(key.into(), json!(value));
    } else if definition.is_empty() {
        definition.insert("queue-leader-locator".into(), json!("client-local"));
    }
    definition
}

fn to_json<'a>(entries: impl Iterator<Item = (&'a String, &'a Value)>) -> JsonDefinition {
    entries.map(|(key, value)| (key.clone(), json(value))).collect()
}
