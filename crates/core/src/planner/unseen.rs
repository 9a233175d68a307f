//! The system checks as they stand when the cluster is seen only through its management API.

use quorate_proto::v1::{CheckStatus, SystemCheck};

use super::host::Host;

const NO_STATISTICS: &str = "A node gives no statistics. They are off, or it has only just started.";
/// Checks that agents make as part of others.
const NEVER_SHOWN: [(&str, &str); 3] = [
    ("interceptors", "The management API does not show whether an interceptor would stamp a copied message again."),
    ("static_shovels", "The management API does not show the settings of shovels in a node's configuration."),
    ("polling_and_requeuing", "The management API does not show which queues a client polls or requeues to."),
];
const MESSAGE_SIZE: (&str, &str) = (
    "message_size",
    "The management API shows neither a backlog's largest message nor max_message_size. One that predates RabbitMQ \
     4's default of 16 MiB, and is above it, could not be published again.",
);

/// Takes back what was passed for want of evidence, and adds what was left out.
pub fn correct(host: &Host, checks: &mut Vec<SystemCheck>) {
    if host.abilities.sees_inside {
        return;
    }
    for check in checks.iter_mut().filter(|check| check.status() == CheckStatus::Passed) {
        if let Some(why) = why_unchecked(&check.name, host) {
            *check = unchecked((&check.name, &why));
        }
    }
    let size = host.is_on_4.then_some(MESSAGE_SIZE);
    checks.extend(NEVER_SHOWN.into_iter().chain(size).map(unchecked));
}

fn unchecked((name, why): (&str, &str)) -> SystemCheck {
    SystemCheck { name: name.into(), status: CheckStatus::Unchecked.into(), message: why.into() }
}

fn why_unchecked(check: &str, host: &Host) -> Option<String> {
    let mut healths = host.healths().map(|(_, health)| health);
    let why = match check {
        "boot_definitions" => "The management API does not show whether a node imports definitions at boot.",
        "relaxed_checks_setting" => match &host.inventory.scratch_queue {
            Some(scratch) if scratch.failure.is_empty() => return None,
            Some(scratch) => return Some(format!("The scratch queue that would show it failed: {}.", scratch.failure)),
            None => "Only a scratch queue shows it, and none is declared where nothing can migrate.",
        },
        "cluster_health" | "active_alarms" | "memory_usage" | "shovel_plugin" => {
            healths.any(|health| health.memory_limit == 0).then_some(NO_STATISTICS)?
        }
        "disk_space" => healths.any(|health| health.data_disk.is_none()).then_some(NO_STATISTICS)?,
        "closing_clients" | "live_consumers" if host.vhost.consumers_unknown => {
            "Only statistics show consumers, and the broker keeps none."
        }
        _ => return None,
    };
    Some(why.into())
}
