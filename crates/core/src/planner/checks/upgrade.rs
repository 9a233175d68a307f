//! What would still stand between the host and RabbitMQ 4 after the run.

use std::collections::BTreeMap;

use quorate_proto::v1::{Finding, Policy, Value, value::Kind};

use crate::planner::{
    causes,
    declaration::{CLASSIC, QUORUM, Settings},
    findings::Findings,
    host::{Host, Subject},
    keys::is_mirroring,
    policy::{EXCHANGE, Layer},
    remedies::commands,
    selection::Selection,
};

/// As good as no limit, for which RabbitMQ 3 has no value.
const DELIVERY_LIMIT: i64 = 1_000_000;

pub fn remaining(host: &Host, selection: &Selection) -> Vec<Finding> {
    let mut findings = Findings::new(host.inventory, host.options, host.thresholds);
    let mut unlimited = Vec::new();
    for subject in &host.subjects {
        let target = subject.target.as_ref().filter(|_| selection.migrating[subject.id]);
        if target.is_none() && subject.is_mirrored() {
            findings.add(subject.shows(&causes::STILL_MIRRORED));
        }
        let after = target.unwrap_or(&subject.now);
        if after.r#type == QUORUM
            && ["delivery-limit", "dead-letter-exchange"].iter().all(|key| after.setting(key).is_none())
        {
            findings.add(subject.shows(&causes::DEFAULT_DELIVERY_LIMIT));
            // For a queue that has yet to move, a limit would be a change of behaviour.
            unlimited.extend(target.is_none().then_some(subject));
        }
    }
    findings.prescribe(&causes::DEFAULT_DELIVERY_LIMIT, limit_deliveries(host, &unlimited));
    for (side, layer) in host.policies.layers.iter().enumerate() {
        let mut is_needed = vec![false; layer.ranked.len()];
        for (subject, _) in host.candidates() {
            layer.applicable(&subject.matches[side], CLASSIC).for_each(|(rank, _)| is_needed[rank] = true);
        }
        for (rank, policy) in layer.ranked.iter().enumerate() {
            let keys: Vec<_> = policy.definition.keys().map(String::as_str).filter(|key| is_mirroring(key)).collect();
            if !keys.is_empty() {
                findings.add(causes::MIRRORING_POLICY.on(layer.noun(), &policy.name).measured(keys.join(", ")));
                findings.prescribe(&causes::MIRRORING_POLICY, (!is_needed[rank]).then(|| unmirror(host, layer, rank)));
            }
        }
    }
    findings.grouped(|_| false)
}

/// Adds a limit to each queue's policy where that reaches no other queue, and to a copy of it otherwise.
fn limit_deliveries(host: &Host, queues: &[&Subject]) -> Vec<String> {
    let layer = &host.policies.layers[0];
    let rank_of = |subject: &Subject| subject.policy(host, QUORUM).map(|(rank, _)| rank);
    let mut reach: BTreeMap<_, usize> = BTreeMap::new();
    for subject in host.subjects.iter().filter(|subject| subject.target.is_some() || subject.now.r#type == QUORUM) {
        *reach.entry(rank_of(subject)).or_default() += 1;
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    queues.iter().for_each(|subject| groups.entry(rank_of(subject)).or_default().push(subject.name()));

    let (mut names, mut lines, mut named) = (layer.names(), Vec::new(), Vec::new());
    // A broad policy would also reach the temporary queues of a run that is still to come.
    let may_be_broad = host.candidates().next().is_none();
    for (rank, group) in groups {
        let mut policy = rank.map_or_else(|| fallback(layer), |rank| layer.ranked[rank].clone());
        policy.definition.insert("delivery-limit".into(), Value { kind: Some(Kind::Integer(DELIVERY_LIMIT)) });
        // The key would rule a policy out for classic queues.
        if may_be_broad && policy.apply_to == "quorum_queues" && reach.get(&rank) == Some(&group.len()) {
            if rank.is_none() {
                policy.name = names.take("quorate-delivery-limit");
            }
            lines.push(commands::set(host, layer, &policy));
        } else {
            named.extend(group.into_iter().map(|queue| (queue, policy.definition.clone())));
        }
    }
    lines.extend(commands::set_for_queues(host, &mut names, "quorate-delivery-limit", "quorum_queues", named));
    lines
}

/// An empty policy for the quorum queues that no other applies to.
fn fallback(layer: &Layer) -> Policy {
    let priority = layer.ranked.last().map_or(0, |lowest| lowest.priority).saturating_sub(1);
    Policy { pattern: ".*".into(), apply_to: "quorum_queues".into(), priority, ..Policy::default() }
}

/// The mirroring keys also keep a policy off quorum queues, and even an emptied policy hides those below it.
fn unmirror(host: &Host, layer: &Layer, rank: usize) -> String {
    let mut policy = layer.ranked[rank].clone();
    policy.definition.retain(|key, _| !is_mirroring(key));
    let hides = layer.ranked[rank + 1..].iter().any(|lower| {
        let has_other_keys = lower.definition.keys().any(|key| !is_mirroring(key));
        has_other_keys
            && (layer.applies(lower, CLASSIC) || (policy.apply_to == "all" && layer.applies(lower, EXCHANGE)))
    });
    let never_applied = matches!(policy.apply_to.as_str(), "quorum_queues" | "streams");
    if never_applied || (policy.definition.is_empty() && (!hides || layer.is_operator)) {
        return commands::clear(host, layer, &policy);
    }
    let is_shared_with_exchanges = policy.apply_to == "all" && !layer.is_operator;
    if is_shared_with_exchanges || policy.definition.is_empty() {
        // It changes nothing for a classic queue, and rules the policy out for the other types.
        policy.definition.entry("queue-mode".into()).or_insert(Value { kind: Some(Kind::Text("default".into())) });
    } else if policy.apply_to != "exchanges" {
        policy.apply_to = "classic_queues".into();
    }
    commands::set(host, layer, &policy)
}
