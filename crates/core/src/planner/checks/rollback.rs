//! What a queue would lose by being classic again, now that policies and clients may have moved on.

use std::collections::{BTreeMap, HashMap};

use quorate_proto::v1::{Declaration, DefaultQueueType};

use super::replicas::copies;
use crate::planner::{
    causes,
    declaration::{self, CLASSIC, QUORUM, Settings},
    findings::Findings,
    host::Host,
    keys::is_mirroring,
    remedies::commands,
};

pub fn check(host: &Host, originals: &HashMap<&str, &Declaration>, findings: &mut Findings) {
    let mut wanted = Vec::new();
    for (subject, target) in host.candidates() {
        let Some(original) = originals.get(subject.name()) else { continue };
        let mut definition =
            subject.policy(host, CLASSIC).map(|(_, policy)| policy.definition.clone()).unwrap_or_default();
        let (had, gets) = (copies(host, original), copies(host, target));
        if gets < had {
            let measured = format!("had {had} copies, and would get {gets}");
            findings.add(subject.shows(&causes::FEWER_COPIES).measured(measured));
            definition.retain(|key, _| !is_mirroring(key));
            definition.extend(original.effective_policy.clone().into_iter().filter(|(key, _)| is_mirroring(key)));
        }
        // A setting that the quorum queue lacks too was given up on purpose.
        let mut lost = declaration::changes(&subject.now, target);
        lost.retain(|change| change.after.is_empty() && original.setting(&change.key).is_some());
        let kept =
            lost.iter().filter_map(|change| Some((change.key.clone(), subject.now.setting(&change.key)?.clone())));
        definition.extend(kept);
        if gets < had || !lost.is_empty() {
            wanted.push((subject.name(), definition));
        }
        if !lost.is_empty() {
            findings.add(subject.shows(&causes::POLICY_LOST).changes(lost));
        }
    }
    let names = &mut host.policies.layers[0].names();
    let restore = commands::set_for_queues(host, names, "quorate-rollback", "classic_queues", wanted);
    findings.prescribe(&causes::FEWER_COPIES, restore.clone());
    findings.prescribe(&causes::POLICY_LOST, restore);
    check_declarers(host, findings);
}

/// The broker keeps no record of a redeclaration, but it knows who created each queue.
fn check_declarers(host: &Host, findings: &mut Findings) {
    if host.candidates().next().is_none() {
        return;
    }
    let login = host.inventory.login.as_ref().map(|login| login.name.as_str());
    let others = host.subjects.iter().filter(|subject| subject.now.r#type == QUORUM && subject.target.is_none());
    let declarers: BTreeMap<_, _> =
        others.map(|subject| (subject.queue.declared_by.as_str(), subject.name())).collect();
    // Quorate's own login has declared the queues of earlier runs.
    for (user, queue) in declarers.into_iter().filter(|(user, _)| !user.is_empty() && Some(*user) != login) {
        let read = host.candidates().find(|(subject, _)| subject.consumers.iter().any(|reader| reader.user == user));
        let reads = read.map(|(subject, _)| format!(", and consumes {}", subject.name())).unwrap_or_default();
        let measured = format!("declared the quorum queue {queue}{reads}");
        findings.add(causes::DECLARES_QUORUM.on("user", user).measured(measured));
    }
    // A default that the run was asked to set goes back with it.
    if host.default_queue_type() == Some(QUORUM) && host.options.default_queue_type() != DefaultQueueType::Quorum {
        let measured = "its default queue type is quorum, which a declaration with no type takes";
        findings.add(causes::DECLARES_QUORUM.on("virtual host", &host.vhost.name).measured(measured));
    }
}
