//! Whether Quorate's login has the tags and permissions that the moves need.

use std::collections::{BTreeMap, HashMap};

use quorate_proto::v1::{Login, Move, Permissions, Staging};

use crate::planner::{
    causes,
    declaration::{Settings, text},
    findings::{Findings, Observation},
    hazards::temporary_name,
    host::Host,
    pattern::{Patterns, escape},
};

const RIGHTS: [&str; 3] = ["configure", "write", "read"];
const ALL: &[usize] = &[0, 1, 2];
const WRITE: &[usize] = &[1];
const READ: &[usize] = &[2];
/// Stands for the exchanges that a run declares for itself.
const PRIVATE_EXCHANGE: &str = "quorate.*";

pub fn check(host: &Host, moves: &[Move], findings: &mut Findings) {
    let Some(login) = &host.inventory.login else { return };
    if host.login_lacks("administrator") {
        findings.add(not_administrator(login));
    }
    if moves.is_empty() {
        return;
    }
    let refused = match &login.permissions {
        Some(permissions) => refused_resources(host, permissions, moves),
        None => vec!["no access to the virtual host".into()],
    };
    for (cause, refused) in
        [(&causes::PERMISSIONS, refused), (&causes::TOPIC_PERMISSIONS, refused_topics(host, login, moves))]
    {
        if let [first, rest @ ..] = refused.as_slice() {
            let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
            findings.add(cause.on("user", &login.name).measured(format!("{first}{more}")));
        }
    }
}

pub fn not_administrator(login: &Login) -> Observation {
    causes::NOT_ADMINISTRATOR.on("user", &login.name).measured(format!("tags [{}]", login.tags.join(", ")))
}

fn refused_resources(host: &Host, permissions: &Permissions, moves: &[Move]) -> Vec<String> {
    let mut needed: BTreeMap<String, [bool; 3]> = BTreeMap::new();
    let mut need = |name: &str, rights: &[usize]| {
        let of_name = needed.entry(if name.is_empty() { "amq.default" } else { name }.into()).or_default();
        rights.iter().for_each(|&right| of_name[right] = true);
    };
    need("", WRITE);
    // They route the messages that are published again, and keep auto-delete exchanges alive.
    let keeps_alive = moves.iter().flat_map(|step| &step.fragile_exchanges).any(|exchange| exchange.auto_delete);
    if keeps_alive || !host.abilities.keeps_messages_whole {
        need(PRIVATE_EXCHANGE, ALL);
    }
    for (position, step) in moves.iter().enumerate() {
        need(&step.queue, ALL);
        step.bindings.iter().for_each(|binding| need(&binding.source, READ));
        step.fragile_exchanges.iter().for_each(|exchange| need(&exchange.name, ALL));
        if let Some(exchange) = step.source.as_ref().and_then(|source| text(source.argument("dead-letter-exchange")?)) {
            need(exchange, WRITE);
        }
        if host.options.staging() == Staging::Queue {
            need(&temporary_name(&step.queue, position), ALL);
        }
    }
    let patterns =
        Patterns::new([&permissions.configure, &permissions.write, &permissions.read].map(|p| or_nothing(p)));
    let mut refused = Vec::new();
    for (name, rights) in needed {
        let granted = patterns.matching(&name);
        let lacking = ALL.iter().filter(|right| rights[**right] && !granted.contains(right));
        refused.extend(lacking.map(|&right| format!("no {} permission on {name}", RIGHTS[right])));
    }
    refused
}

/// Binding to a topic exchange needs the right to read the binding's key.
fn refused_topics(host: &Host, login: &Login, moves: &[Move]) -> Vec<String> {
    let expand = |pattern: &str| {
        pattern.replace("{username}", &escape(&login.name)).replace("{vhost}", &escape(&host.vhost.name))
    };
    let readable: HashMap<_, _> = login
        .topic_permissions
        .iter()
        .filter(|topic| host.exchanges.get(topic.exchange.as_str()).is_some_and(|exchange| exchange.r#type == "topic"))
        .map(|topic| (&topic.exchange, Patterns::new([or_nothing(&expand(&topic.read))])))
        .collect();
    let bindings = moves.iter().flat_map(|step| &step.bindings);
    bindings
        .filter(|binding| {
            readable.get(&binding.source).is_some_and(|keys| keys.matching(&binding.routing_key).is_empty())
        })
        .map(|binding| format!("may not bind {} on {}", binding.routing_key, binding.source))
        .collect()
}

/// The broker reads an empty permission as one that matches only the empty name.
fn or_nothing(pattern: &str) -> &str {
    if pattern.is_empty() { "^$" } else { pattern }
}
