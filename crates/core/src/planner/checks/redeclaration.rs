//! How the broker will answer clients that declare their queues again after the run.

use quorate_proto::v1::DefaultQueueType;

use crate::planner::{
    causes,
    declaration::{CLASSIC, QUORUM, is_undefined_type},
    findings::{Findings, shell_word},
    host::Host,
    selection::Selection,
};

pub fn check(host: &Host, selection: &Selection, findings: &mut Findings) {
    check_present(host, findings);
    check_undefined(host, selection, findings);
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

/// Only the broker's internals can change an argument, as setting a default has to.
fn check_undefined(host: &Host, selection: &Selection, findings: &mut Findings) {
    let sets_default = match host.options.default_queue_type() {
        DefaultQueueType::Keep => false,
        DefaultQueueType::Unspecified => selection.migrating.contains(&true),
        DefaultQueueType::Classic | DefaultQueueType::Quorum => true,
    };
    if sets_default && host.default_queue_type().is_none() && host.abilities.needs_no_internals {
        let staying = host.subjects.iter().filter(|subject| !selection.migrating[subject.id]);
        let lasting = staying.filter(|subject| !subject.queue.exclusive);
        for subject in lasting.filter(|subject| subject.queue.arguments.iter().any(is_undefined_type)) {
            findings.add(subject.shows(&causes::UNDEFINED_TYPE));
        }
    }
}

fn check_present(host: &Host, findings: &mut Findings) {
    if host.default_queue_type().is_some() {
        return;
    }
    for subject in host.subjects.iter().filter(|subject| subject.now.r#type == QUORUM) {
        findings.add(subject.shows(&causes::NO_DEFAULT_TYPE));
    }
    let vhost = host.shell_name();
    // A run mends the queues whose type is "undefined" as it sets the default. Naming a quorum queue moves nothing.
    let is_marked = host.vhost.queues.iter().flat_map(|queue| &queue.arguments).any(is_undefined_type);
    let command = match host.subjects.iter().find(|subject| is_marked && subject.now.r#type == QUORUM) {
        Some(quorum) => {
            let queue = shell_word(quorum.name());
            format!("quorate migrate --vhost {vhost} --queue={queue} --set-default-queue-type classic --yes")
        }
        None => format!("rabbitmqctl update_vhost_metadata --default-queue-type classic -- {vhost}"),
    };
    findings.prescribe(&causes::NO_DEFAULT_TYPE, [command]);
}
