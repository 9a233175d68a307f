//! What goes wrong because a move declares a queue again, and makes each of its bindings again.

use quorate_proto::v1::{Argument, Binding};

use crate::planner::causes;
use crate::planner::findings::Observation;
use crate::planner::host::{Host, Subject};

/// AMQP's limit on a name or a key.
const MAX_SHORT_STRING: usize = 255;
const HISTORY_EXCHANGES: [&str; 2] = ["x-recent-history", "x-lvc"];
/// The types that a queue can be bound to again with no other effect, or that another check looks after.
const KNOWN_EXCHANGES: [&str; 11] = [
    "direct",
    "fanout",
    "headers",
    "topic",
    "x-consistent-hash",
    "x-delayed-message",
    "x-federation-upstream",
    "x-jms-topic",
    "x-local-random",
    "x-modulus-hash",
    "x-random",
];

pub fn of(host: &Host, subject: &Subject) -> Vec<Observation> {
    let of_binding =
        |binding: &&Binding| beyond_amqp(host, subject, binding).or_else(|| side_effect(host, subject, binding));
    let mut found: Vec<_> = subject.bindings.iter().filter_map(of_binding).collect();
    found.extend(too_long(subject, "its name", subject.name()));
    found.extend(undeclarable(host, subject));
    // A device takes its will back by deleting the queue, which a run cannot tell from losing that queue.
    found.extend(subject.name().starts_with("mqtt-will-").then(|| subject.shows(&causes::DELAYED_WILL)));
    found
}

/// Without the broker's own terms, a queue is declared by its URL, with arguments in JSON.
fn undeclarable(host: &Host, subject: &Subject) -> Option<Observation> {
    if host.abilities.keeps_bindings_whole || host.inventory.offline {
        return None;
    }
    let opaque = subject.queue.arguments.iter().find(|argument| argument.encoded.is_empty());
    let step_in_a_path = matches!(subject.name(), "." | "..").then(|| "no URL can name it".into());
    let measured = opaque.map(|argument| format!("argument {}", argument.name)).or(step_in_a_path)?;
    Some(subject.shows(&causes::UNCOPYABLE).measured(measured))
}

fn beyond_amqp(host: &Host, subject: &Subject, binding: &Binding) -> Option<Observation> {
    if host.abilities.keeps_bindings_whole {
        return None;
    }
    // An export shows only one of the two arguments that MQTT 5 gives a binding.
    let is_opaque = |argument: &Argument| match host.inventory.offline {
        true => subject.is_mqtt_session() && argument.name == "x-binding-key",
        false => argument.encoded.is_empty(),
    };
    if binding.arguments.iter().any(is_opaque) {
        let cause = if subject.is_mqtt_session() { &causes::MQTT_SESSION } else { &causes::UNCOPYABLE };
        return Some(subject.shows(cause).measured(format!("bound to {}", binding.source)));
    }
    too_long(subject, "a binding's key", &binding.routing_key)
}

fn side_effect(host: &Host, subject: &Subject, binding: &Binding) -> Option<Observation> {
    let (cause, kind) = match host.exchanges.get(binding.source.as_str())?.r#type.as_str() {
        kind if KNOWN_EXCHANGES.contains(&kind) => return None,
        kind if HISTORY_EXCHANGES.contains(&kind) => (&causes::HISTORY_EXCHANGE, kind),
        kind => (&causes::UNKNOWN_EXCHANGE, kind),
    };
    Some(subject.shows(cause).measured(format!("bound to {}, of type {kind}", binding.source)))
}

fn too_long(subject: &Subject, what: &str, text: &str) -> Option<Observation> {
    let seen = || subject.shows(&causes::UNCOPYABLE).measured(format!("{what} has {} bytes", text.len()));
    (text.len() > MAX_SHORT_STRING).then(|| seen().limit(MAX_SHORT_STRING))
}
