//! Which policy and operator policy the broker applies to a queue, and how it merges the two.

use std::{cmp::Reverse, collections::HashSet};

use quorate_proto::v1::{Policy, Value, Vhost, value::Kind};

use super::{
    declaration::{CLASSIC, QUORUM, integer, text},
    keys::{Definition, STREAM_KEYS},
    pattern::Patterns,
    release,
};

/// Stands where a queue type would, to match an exchange.
pub const EXCHANGE: &str = "exchange";

/// Before 3.12.7, only the first three. From 4.0, all but the first.
const NOT_FOR_CLASSIC: [&str; 6] = [
    "queue-leader-locator",
    "delivery-limit",
    "dead-letter-strategy",
    "max-in-memory-length",
    "max-in-memory-bytes",
    "target-group-size",
];
const NOT_FOR_QUORUM: [&str; 9] = [
    "max-priority",
    "queue-mode",
    "single-active-consumer",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
    "queue-master-locator",
];

/// A host's policies, then its operator policies.
pub struct Policies<'a> {
    pub layers: [Layer<'a>; 2],
}

/// Policies of one kind, of which at most one applies to a queue.
pub struct Layer<'a> {
    pub is_operator: bool,
    /// Highest priority first, and in the broker's order within a priority.
    pub ranked: Vec<&'a Policy>,
    patterns: Patterns,
    not_for_classic: &'static [&'static str],
}

/// The policies whose pattern matches one name: positions in each layer's ranking.
pub type Matches = [Vec<usize>; 2];

impl<'a> Policies<'a> {
    pub fn new(vhost: &'a Vhost) -> Self {
        Self { layers: [Layer::new(&vhost.policies, false), Layer::new(&vhost.operator_policies, true)] }
    }

    pub fn of_release(mut self, version: &str) -> Self {
        self.layers.iter_mut().for_each(|layer| layer.not_for_classic = not_for_classic(version));
        self
    }

    pub fn matching(&self, name: &str) -> Matches {
        self.layers.each_ref().map(|layer| layer.patterns.matching(name))
    }

    /// The merged definition for a queue of this type, as `rabbit_policy:effective_definition/1` gives it.
    pub fn effective(&self, matches: &Matches, kind: &str) -> Definition {
        merge_policies([0, 1].map(|layer| Some(self.layers[layer].applicable(&matches[layer], kind).next()?.1)))
    }
}

/// A queue's policy and its operator policy, as one definition.
pub fn merge_policies(policies: [Option<&Policy>; 2]) -> Definition {
    let mut merged = Definition::new();
    for (key, value) in policies.into_iter().flatten().flat_map(|policy| &policy.definition) {
        if merged.get(key).is_none_or(|earlier| operator_wins(key, earlier, value)) {
            merged.insert(key.clone(), value.clone());
        }
    }
    merged
}

/// For an adapter whose broker does not say which policy of one kind it applies.
pub struct Matcher<'a>(Layer<'a>);

impl<'a> Matcher<'a> {
    pub fn new(policies: &'a [Policy], version: &str) -> Self {
        Self(Layer { not_for_classic: not_for_classic(version), ..Layer::new(policies, false) })
    }

    /// The applicable policies of the highest priority. The broker takes one of them.
    pub fn contenders(&self, queue: &str, kind: &str) -> Vec<&'a Policy> {
        let matches = self.0.patterns.matching(queue);
        let mut all: Vec<_> = self.0.applicable(&matches, kind).map(|(_, policy)| policy).collect();
        let top = all.first().map(|policy| policy.priority);
        all.retain(|policy| Some(policy.priority) == top);
        all
    }
}

fn not_for_classic(version: &str) -> &'static [&'static str] {
    match release::parse(version) {
        Some(release) if release < [3, 12, 7] => &NOT_FOR_CLASSIC[..3],
        _ if release::is_4(version) => &NOT_FOR_CLASSIC[1..],
        _ => &NOT_FOR_CLASSIC,
    }
}

impl<'a> Layer<'a> {
    fn new(policies: &'a [Policy], is_operator: bool) -> Self {
        let mut ranked: Vec<_> = policies.iter().collect();
        ranked.sort_by_key(|policy| Reverse(policy.priority));
        let patterns = Patterns::new(ranked.iter().map(|policy| policy.pattern.as_str()));
        Self { is_operator, ranked, patterns, not_for_classic: &NOT_FOR_CLASSIC }
    }

    pub fn noun(&self) -> &'static str {
        if self.is_operator { "operator policy" } else { "policy" }
    }

    /// Those of `matches` that can apply to this type, with their positions. The first wins.
    pub fn applicable(&self, matches: &[usize], kind: &str) -> impl Iterator<Item = (usize, &'a Policy)> {
        matches.iter().map(|&rank| (rank, self.ranked[rank])).filter(move |(_, policy)| self.applies(policy, kind))
    }

    /// Two policies that share first place, and differ in a key that `matters`.
    pub fn tie(&self, matches: &[usize], kind: &str, matters: fn(&str) -> bool) -> Option<(&'a Policy, &'a Policy)> {
        let keys = |policy: &'a Policy| policy.definition.iter().filter(move |(key, _)| matters(key));
        let mut ranked = self.applicable(matches, kind).map(|(_, policy)| policy);
        let winner = ranked.next()?;
        let mut equals = ranked.take_while(|other| other.priority == winner.priority);
        Some((winner, equals.find(|other| keys(other).ne(keys(winner)))?))
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &'a Policy> {
        self.patterns.unreadable().into_iter().map(|rank| self.ranked[rank])
    }

    /// A priority that outranks every policy.
    pub fn top_priority(&self) -> i64 {
        self.ranked.first().map_or(0, |policy| policy.priority.saturating_add(1))
    }

    /// The names in use. Setting a policy under one of them would replace that policy.
    pub fn names(&self) -> Names {
        Names(self.ranked.iter().map(|policy| policy.name.clone()).collect())
    }

    /// One key that the type does not support rules out the whole policy.
    pub fn applies(&self, policy: &Policy, kind: &str) -> bool {
        let (scope, unsupported) = match kind {
            EXCHANGE => return matches!(policy.apply_to.as_str(), "all" | "exchanges"),
            CLASSIC => ("classic_queues", self.not_for_classic),
            QUORUM => ("quorum_queues", &NOT_FOR_QUORUM[..]),
            // Streams never move, expire or dead-letter, so their policies do not matter here.
            _ => return false,
        };
        ["all", "queues", scope].contains(&policy.apply_to.as_str())
            && !policy.definition.keys().any(|key| unsupported.contains(&key.as_str()) || STREAM_KEYS.contains(&&**key))
    }
}

pub struct Names(HashSet<String>);

impl Names {
    /// Takes the stem as a name, or else the stem with the first free number.
    pub fn take(&mut self, stem: &str) -> String {
        let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        names.find(|name| self.0.insert(name.clone())).unwrap_or_default()
    }
}

fn operator_wins(key: &str, policy: &Value, operator: &Value) -> bool {
    let reach = |mode| ["nodes", "exactly", "all"].iter().position(|name| text(mode) == Some(name));
    match (key, integer(policy), integer(operator)) {
        ("ha-mode", ..) => reach(operator) >= reach(policy),
        ("ha-params" | "target-group-size", Some(policy), Some(operator)) => operator > policy,
        ("ha-params", Some(_), None) => false,
        ("ha-params", None, None) => list_length(operator) >= list_length(policy),
        ("queue-version", ..) => true,
        // A negative one is no limit.
        ("delivery-limit", Some(policy), Some(operator)) if policy.min(operator) < 0 => operator > policy,
        (_, Some(policy), Some(operator)) => operator < policy,
        _ => true,
    }
}

fn list_length(value: &Value) -> usize {
    json(value).as_array().map_or(0, Vec::len)
}

pub fn json(value: &Value) -> serde_json::Value {
    match &value.kind {
        Some(Kind::Integer(number)) => (*number).into(),
        Some(Kind::Text(text)) => text.as_str().into(),
        Some(Kind::Flag(flag)) => (*flag).into(),
        Some(Kind::Other(json)) => serde_json::from_str(json).unwrap_or_default(),
        None => serde_json::Value::Null,
    }
}
