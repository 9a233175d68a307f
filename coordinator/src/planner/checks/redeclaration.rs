//! How the broker will answer clients that declare their queues again after the run.

use quorate_proto::v1::DefaultQueueType;

use crate::planner::{
    causes,
    declaration::{CLASSIC, QUORUM},
    findings::Findings,
    host::Host,
    selection::Selection,
};

pub fn check(host: &Host, selection: &Selection, findings: &mut Findings) {
    if !selection.migrating.contains(&true) {
        return;
    }
    let before = host.default_queue_type();
    let after = match host.options.default_queue_type() {
        DefaultQueueType::Unspecified => before.or(Some(CLASSIC)),
        DefaultQueueType::Classic => Some(CLASSIC),
        DefaultQueueType::Quorum => Some(QUORUM),
        DefaultQueueType::Keep => before,
    };
    let default = format!("default queue type {}", after.unwrap_or("not set"));
    let untyped_passes = matches!(after, Some(CLASSIC | QUORUM));
    if !untyped_passes {
        findings.add(causes::REDECLARE_FAILS.on("virtual host", &host.vhost.name).measured(&default));
    }
    for (declared, outcome) in [
        ("no x-queue-type", format!("{} ({default})", if untyped_passes { "succeeds" } else { "refused with 406" })),
        ("x-queue-type quorum", "succeeds".into()),
        ("x-queue-type classic", "succeeds (relaxed checks)".into()),
    ] {
        findings.add(causes::REDECLARATION.on("declaration", declared).measured(outcome));
    }

    if after == Some(QUORUM) && before != after {
        // The broker applies a quorum default only to declarations that a quorum queue could satisfy.
        for subject in host.subjects.iter().filter(|subject| !selection.migrating[subject.id]) {
            let queue = subject.queue;
            if queue.r#type == CLASSIC && queue.durable && !queue.auto_delete && !queue.exclusive {
                findings.add(subject.shows(&causes::DEFAULT_BREAKS_CLASSIC));
            }
        }
    }
    for (node, health) in host.healths().filter(|(_, health)| !health.boot_definitions.is_empty()) {
        findings.add(causes::BOOT_DEFINITIONS.on("node", node).measured(&health.boot_definitions));
    }
}
