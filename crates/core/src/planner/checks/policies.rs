//! Whether policies would treat a queue differently once it is a quorum queue.

use quorate_proto::v1::{Policy, SettingChange};

use crate::planner::{
    causes,
    declaration::{self, CLASSIC, QUORUM},
    findings::{Findings, Observation},
    host::{Host, Subject},
    keys::is_behaviour,
    remedies::commands,
};

pub fn check(host: &Host, findings: &mut Findings) {
    for (subject, target) in host.candidates() {
        let changes = declaration::changes(&subject.now, target);
        if !changes.is_empty() {
            let [before, after] = [CLASSIC, QUORUM].map(|kind| winners(host, subject, kind));
            let seen = subject.shows(&causes::POLICY_CHANGE).measured(format!("{before} now, {after} afterwards"));
            findings.add_for(subject.id, seen.changes(changes));
        }
        if let Some(seen) = tie(host, subject).filter(|_| host.abilities.sees_inside) {
            findings.add_for(subject.id, seen);
        }
    }
    check_unused(host, findings);
}

/// Where clients declare their queues, a mirroring policy may be all that there is to see.
fn check_unused(host: &Host, findings: &mut Findings) {
    for (side, layer) in host.policies.layers.iter().enumerate() {
        let mut is_used = vec![false; layer.ranked.len()];
        host.subjects.iter().flat_map(|subject| &subject.matches[side]).for_each(|&rank| is_used[rank] = true);
        let mut names = layer.names();
        for (_, policy) in layer.ranked.iter().enumerate().filter(|(rank, _)| !is_used[*rank]) {
            let has_companion =
                || layer.ranked.iter().any(|other| other.pattern == policy.pattern && layer.applies(other, QUORUM));
            if !policy.definition.contains_key("ha-mode") || !layer.applies(policy, CLASSIC) || has_companion() {
                continue;
            }
            let mut companion = Policy { apply_to: "quorum_queues".into(), ..(*policy).clone() };
            companion.definition.retain(|key, _| is_behaviour(key));
            let lost = companion.definition.iter().map(|(key, value)| SettingChange {
                key: key.clone(),
                before: declaration::render(value),
                after: String::new(),
            });
            let seen = causes::POLICY_WITHOUT_QUEUES.on(layer.noun(), &policy.name);
            findings.add(seen.measured(format!("pattern {}", policy.pattern)).changes(lost.collect()));
            if !companion.definition.is_empty() {
                companion.name = names.take(&format!("quorate-{}", policy.name));
                findings.prescribe(&causes::POLICY_WITHOUT_QUEUES, [commands::set(host, layer, &companion)]);
            }
        }
    }
}

/// Comes last, because a pattern can also fail on a particular name.
pub fn check_patterns(host: &Host, findings: &mut Findings) {
    for layer in &host.policies.layers {
        for policy in layer.unreadable() {
            findings.add(causes::PATTERN_UNREADABLE.on(layer.noun(), &policy.name).measured(&policy.pattern));
        }
    }
}

fn winners(host: &Host, subject: &Subject, kind: &str) -> String {
    let layers = host.policies.layers.iter().zip(&subject.matches);
    let names: Vec<_> = layers
        .filter_map(|(layer, matches)| {
            Some(format!("{} {}", layer.noun(), layer.applicable(matches, kind).next()?.1.name))
        })
        .collect();
    if names.is_empty() { "no policy".into() } else { names.join(" and ") }
}

/// A tie for first place, now or afterwards, between policies that clients could tell apart.
fn tie(host: &Host, subject: &Subject) -> Option<Observation> {
    let mut layers = host.policies.layers.iter().zip(&subject.matches);
    layers.find_map(|(layer, matches)| {
        [QUORUM, CLASSIC].into_iter().find_map(|kind| {
            let (winner, rival) = layer.tie(matches, kind, is_behaviour)?;
            let measured = format!("{} and {}, priority {}", winner.name, rival.name, winner.priority);
            Some(subject.shows(&causes::POLICY_TIE).measured(measured))
        })
    })
}
