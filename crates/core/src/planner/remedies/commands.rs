//! Writes the `rabbitmqctl` commands that a remedy prints.

use std::collections::BTreeMap;

use quorate_proto::v1::Policy;

use super::companion::{exact_patterns, scope};
use crate::planner::findings::shell_word;
use crate::planner::host::Host;
use crate::planner::keys::Definition;
use crate::planner::policy::{Layer, Names, json};

/// Sets a policy, in place of any other of its name.
pub fn set(host: &Host, layer: &Layer, policy: &Policy) -> String {
    let mut definition = policy.definition.iter().map(|(key, value)| (key.clone(), json(value))).collect();
    let scope = scope(host, layer, &policy.apply_to, &mut definition);
    let definition = serde_json::Value::Object(definition).to_string();
    let [scope, name, pattern, definition] = [scope, &policy.name, &policy.pattern, &definition].map(shell_word);
    let start = start("set", host, layer);
    format!("{start} --apply-to {scope} --priority={} -- {name} {pattern} {definition}", policy.priority)
}

pub fn clear(host: &Host, layer: &Layer, policy: &Policy) -> String {
    format!("{} -- {}", start("clear", host, layer), shell_word(&policy.name))
}

/// Gives each queue its definition, by policies that name their queues and outrank all others.
pub fn set_for_queues<'a>(
    host: &Host,
    names: &mut Names,
    stem: &str,
    apply_to: &str,
    wanted: impl IntoIterator<Item = (&'a str, Definition)>,
) -> Vec<String> {
    let layer = &host.policies.layers[0];
    let mut alike: BTreeMap<String, (Definition, Vec<&str>)> = BTreeMap::new();
    for (queue, definition) in wanted {
        alike.entry(format!("{definition:?}")).or_insert((definition, Vec::new())).1.push(queue);
    }
    let mut commands = Vec::new();
    for (definition, queues) in alike.into_values() {
        for pattern in exact_patterns(&queues) {
            let (name, priority, definition) = (names.take(stem), layer.top_priority(), definition.clone());
            commands.push(set(host, layer, &Policy { name, pattern, apply_to: apply_to.into(), priority, definition }));
        }
    }
    commands
}

fn start(verb: &str, host: &Host, layer: &Layer) -> String {
    let kind = if layer.is_operator { "operator_policy" } else { "policy" };
    format!("rabbitmqctl {verb}_{kind} --vhost {}", host.shell_name())
}
