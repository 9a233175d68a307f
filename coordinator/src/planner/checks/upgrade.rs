//! What would still stand between the host and RabbitMQ 4 after the run.

use quorate_proto::v1::Finding;

use crate::planner::{
    causes,
    declaration::{QUORUM, Settings},
    findings::Findings,
    host::Host,
    policy::is_mirroring,
    selection::Selection,
};

pub fn remaining(host: &Host, selection: &Selection) -> Vec<Finding> {
    let mut findings = Findings::new(host.inventory, host.options);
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
        }
    }
    for layer in &host.policies.layers {
        for policy in &layer.ranked {
            let keys: Vec<_> = policy.definition.keys().map(String::as_str).filter(|key| is_mirroring(key)).collect();
            if !keys.is_empty() {
                findings.add(causes::MIRRORING_POLICY.on(layer.noun(), &policy.name).measured(keys.join(", ")));
            }
        }
    }
    findings.grouped(|_| false)
}
