//! Compares a queue, as the broker shows it, with what was planned.

use std::collections::{BTreeMap, BTreeSet};

use quorate_proto::v1::value::Kind;
use quorate_proto::v1::{Argument, Comparison, Declaration, Queue, Value};

use super::Task;
use crate::fault::{Fault, Result};
use crate::observation::Observation;

pub const TYPE_ARGUMENT: &str = "x-queue-type";
const REPLICAS: &str = "replicas";
const DEFAULT_LIMIT: u64 = 20;

pub fn comparison(subject: &str, expected: impl ToString, found: impl ToString, agrees: bool) -> Comparison {
    let (expected, found) = (expected.to_string(), found.to_string());
    Comparison { subject: subject.into(), expected, found, agrees, note: String::new() }
}

impl Task {
    /// The observation must have the bindings.
    pub fn compare(&self, seen: &Observation) -> Vec<Comparison> {
        let (noted, wanted) = (self.noted_bindings().count(), self.wanted_bindings(seen).len());
        let missing = self.missing_bindings(seen).len();
        let mut bindings = comparison("bindings", noted, wanted - missing, missing == 0);
        if wanted < noted {
            bindings.note = format!("these exchanges are gone: {}", seen.missing_exchanges.join(", "));
        }
        self.compare_declaration(seen).into_iter().chain([bindings]).collect()
    }

    /// A queue that is only put back is not held to a prediction of its policy.
    pub fn compare_declaration(&self, seen: &Observation) -> Vec<Comparison> {
        let (Some(queue), planned) = (&seen.queue, &self.target) else { return Vec::new() };
        let (expected, found) = (arguments(&planned.arguments), arguments(&queue.arguments));
        let mut comparisons = vec![
            comparison("type", &planned.r#type, &queue.r#type, queue.r#type == planned.r#type),
            comparison("arguments", expected, found, same_arguments(queue, planned)),
        ];
        if !self.puts_back() {
            let (expected, found) = (&planned.effective_policy, &queue.effective_policy);
            comparisons.push(comparison("policies", policy(expected), policy(found), expected == found));
        }
        if queue.r#type == "quorum" {
            let planned_size = self.plan.quorum_group_size.map(|size| size as usize);
            comparisons.extend(replicas(queue, seen, seen.quorum_group_size.or(planned_size)));
        }
        comparisons
    }

    /// Refuses the move at the first difference, but for a member that a node did not get as it stopped or started.
    pub fn require_as_planned(&self, seen: &Observation) -> Result<()> {
        let difference = self.compare(seen).into_iter().find(|comparison| !comparison.agrees);
        let Some(Comparison { subject, expected, found, .. }) = difference else { return Ok(()) };
        let why = format!("the new queue is not as planned: its {subject} should be {expected}, not {found}");
        if subject != REPLICAS {
            return Err(Fault::Refused(why));
        }
        self.require_running(&self.nodes, seen).and(Err(Fault::Lost(why)))
    }
}

/// A member whose node is down starts when the node does. None if it is unknown how many there should be.
fn replicas(queue: &Queue, seen: &Observation, default_size: Option<usize>) -> Option<Comparison> {
    let own = queue.arguments.iter().find(|argument| argument.name == "x-quorum-initial-group-size");
    let size = own.and_then(|argument| argument.value.as_ref()).map(|it| number(it) as usize).or(default_size)?;
    let (expected, members) = (size.min(seen.nodes), queue.replicas.len() + 1);
    let nodes = queue.replicas.iter().chain([&queue.leader]);
    let down: Vec<_> = nodes.filter(|node| !seen.running_nodes.contains(node)).map(String::as_str).collect();
    let found = members.saturating_sub(down.len() + seen.absent_members.len());
    let note = if down.is_empty() { String::new() } else { format!("down: {}", down.join(", ")) };
    Some(Comparison { note, ..comparison(REPLICAS, expected, found, found + down.len() >= expected) })
}

pub fn same_arguments(queue: &Queue, planned: &Declaration) -> bool {
    let encoded = |arguments| untyped(arguments).map(|argument| &argument.encoded).collect::<BTreeSet<_>>();
    encoded(&queue.arguments) == encoded(&planned.arguments)
}

/// A numeric setting: the lower of the queue's argument and its policy's key.
pub fn setting(queue: &Queue, key: &str) -> Option<u64> {
    values(queue, key).map(number).min()
}

/// How often the queue lets a message come back. None if there is no end to it, which a negative limit says too.
pub fn delivery_limit(queue: &Queue, seen: &Observation) -> Option<u64> {
    let limits = || values(queue, "delivery-limit");
    let default =
        (seen.limits_deliveries && queue.r#type == "quorum" && limits().count() == 0).then_some(DEFAULT_LIMIT);
    limits().filter(|limit| !matches!(limit.kind, Some(Kind::Integer(..0)))).map(number).min().or(default)
}

fn values<'a>(queue: &'a Queue, key: &'a str) -> impl Iterator<Item = &'a Value> {
    let own = queue.arguments.iter().filter(move |argument| argument.name.strip_prefix("x-") == Some(key));
    own.filter_map(|argument| argument.value.as_ref()).chain(queue.effective_policy.get(key))
}

/// What is no count reads as 0, which is the cautious reading of a TTL and of a limit.
fn number(value: &Value) -> u64 {
    match value.kind {
        Some(Kind::Integer(number)) => number.try_into().unwrap_or(0),
        _ => 0,
    }
}

fn untyped(arguments: &[Argument]) -> impl Iterator<Item = &Argument> {
    arguments.iter().filter(|argument| argument.name != TYPE_ARGUMENT)
}

fn arguments(arguments: &[Argument]) -> String {
    listed(untyped(arguments).map(|argument| (&argument.name, argument.value.as_ref())).collect())
}

fn policy(keys: &BTreeMap<String, Value>) -> String {
    listed(keys.iter().map(|(key, value)| (key, Some(value))).collect())
}

fn listed(entries: BTreeMap<&String, Option<&Value>>) -> String {
    let entry = |(name, value): (&String, Option<&Value>)| match value.and_then(|value| value.kind.as_ref()) {
        Some(Kind::Integer(number)) => format!("{name}={number}"),
        Some(Kind::Flag(flag)) => format!("{name}={flag}"),
        Some(Kind::Text(text) | Kind::Other(text)) => format!("{name}={text}"),
        None => name.clone(),
    };
    if entries.is_empty() { "none".into() } else { entries.into_iter().map(entry).collect::<Vec<_>>().join(", ") }
}
