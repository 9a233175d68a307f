//! Whether policies would treat a queue differently once it is a quorum queue.

use quorate_proto::v1::Policy;

use crate::planner::{
    causes,
    declaration::{self, CLASSIC, QUORUM},
    findings::{Findings, Observation},
    host::{Host, Subject},
    policy::is_behaviour,
};

pub fn check(host: &Host, findings: &mut Findings) {
    for (subject, target) in host.candidates() {
        let changes = declaration::changes(&subject.now, target);
        if !changes.is_empty() {
            let [before, after] = [CLASSIC, QUORUM].map(|kind| winners(host, subject, kind));
            let seen = subject.shows(&causes::POLICY_CHANGE).measured(format!("{before} now, {after} afterwards"));
            findings.add_for(subject.id, seen.changes(changes));
        }
        if let Some(seen) = tie(host, subject) {
            findings.add_for(subject.id, seen);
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
    fn behaviour(policy: &Policy) -> impl Iterator<Item = impl PartialEq> {
        policy.definition.iter().filter(|(key, _)| is_behaviour(key))
    }
    let mut layers = host.policies.layers.iter().zip(&subject.matches);
    layers.find_map(|(layer, matches)| {
        [QUORUM, CLASSIC].into_iter().find_map(|kind| {
            let mut ranked = layer.applicable(matches, kind).map(|(_, policy)| policy);
            let winner = ranked.next()?;
            let mut equals = ranked.take_while(|other| other.priority == winner.priority);
            let rival = equals.find(|other| behaviour(other).ne(behaviour(winner)))?;
            let measured = format!("{} and {}, priority {}", winner.name, rival.name, winner.priority);
            Some(subject.shows(&causes::POLICY_TIE).measured(measured))
        })
    })
}
