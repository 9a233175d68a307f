//! Checks of the cluster as a whole: version, nodes, agents, memory, balance, other runs and snapshots.

use std::collections::BTreeMap;

use quorate_proto::v1::{Abilities, Inventory, Node, SnapshotKind, Vhost};

use super::login::not_administrator;
use crate::planner::{
    causes::{self, Cause},
    declaration::CLASSIC,
    findings::{Findings, Observation, size},
    host::Host,
    release,
};

/// The imbalance that is worth a warning when the operator has set no limit.
const NOTABLE_SKEW: f64 = 1.6;

/// The virtual host, unless the inventory says too little to plan from. The one reason is then a finding.
pub fn readable<'a>(inventory: &'a Inventory, findings: &mut Findings) -> Option<&'a Vhost> {
    if is_unreadable(inventory, findings) {
        return None;
    }
    // A binding that leads nowhere would be left out of its queue's move.
    let vhost = inventory.vhost.as_ref().filter(|vhost| vhost.bindings.iter().all(|it| it.destination.is_some()));
    if vhost.is_none() {
        findings.add(causes::AGENT_NOT_READY.on("cluster", "all nodes").measured("the inventory is incomplete"));
    }
    vhost
}

fn is_unreadable(inventory: &Inventory, findings: &mut Findings) -> bool {
    let abilities = inventory.abilities.unwrap_or_default();
    let of_nodes = inventory.nodes.iter().filter_map(|node| Some(&node.health.as_ref()?.broker_version));
    let mut versions = [&inventory.broker_version].into_iter().chain(of_nodes);
    if let Some((version, cause)) = versions.find_map(|version| Some((version, unsupported(version, abilities)?))) {
        let cause = if inventory.offline { &causes::UPGRADE_FIRST } else { cause };
        findings.add(cause.on("broker", "RabbitMQ").measured(version).limit(releases(abilities).2));
        // The management API of an older release shows enough for every other check.
        if !(abilities.needs_no_internals && *cause == causes::VERSION_TOO_OLD) {
            return !inventory.offline;
        }
    }
    if let Some(login) = inventory.login.as_ref().filter(|_| inventory.access_refused) {
        findings.add(not_administrator(login).limit("administrator, for limits, permissions and global parameters"));
        return true;
    }
    if inventory.khepri_enabled == Some(true) && !abilities.needs_no_internals {
        findings.add(causes::KHEPRI.on("feature flag", "khepri_db").measured("enabled").limit("disabled"));
        return true;
    }
    if inventory.offline || inventory.login.is_some() {
        return false;
    }
    inventory.nodes.iter().filter(|node| !node.ready).for_each(|node| findings.add(not_ready(node)));
    if inventory.nodes.iter().all(|node| node.ready) {
        findings.add(causes::AGENT_NOT_READY.on("cluster", "all nodes").measured("no agent gave an inventory"));
    }
    true
}

pub fn supports(version: &str, abilities: Abilities) -> bool {
    unsupported(version, abilities).is_none()
}

fn unsupported(version: &str, abilities: Abilities) -> Option<&'static Cause> {
    let (oldest, newest, _) = releases(abilities);
    match release::parse(version)? {
        release if release < oldest => Some(&causes::VERSION_TOO_OLD),
        [major, minor, _] if [major, minor] > newest => Some(&causes::VERSION_TOO_NEW),
        _ => None,
    }
}

/// The oldest release that an adapter works with, the newest series, and both in words.
fn releases(abilities: Abilities) -> ([u32; 3], [u32; 2], &'static str) {
    match abilities.needs_no_internals {
        // The first with relaxed checks on redeclaration.
        true => ([3, 11, 16], [4, 2], "3.11.16 to 4.2"),
        false => ([3, 12, 0], [3, 13], "3.12 or 3.13"),
    }
}

fn not_ready(node: &Node) -> Observation {
    let seen = match node.name.as_str() {
        "" => causes::AGENT_NOT_READY.on("agent", &node.agent_url),
        name => causes::AGENT_NOT_READY.on("node", name),
    };
    seen.measured(&node.problem)
}

/// What any move needs: every node up, in service and with an agent.
pub fn check_nodes(inventory: &Inventory, findings: &mut Findings) {
    let is_seen =
        |from_outside| move |node: &&Node| node.health.as_ref().is_some_and(|it| it.from_outside == from_outside);
    if inventory.nodes.iter().any(|node| is_seen(false)(&node)) {
        let others = inventory.nodes.iter().filter(is_seen(true));
        others.for_each(|node| findings.add(causes::MIXED_AGENTS.on("node", &node.name)));
    }
    for node in &inventory.nodes {
        let on_node = |cause: &'static Cause| cause.on("node", &node.name);
        match &node.health {
            Some(health) if !health.partitions.is_empty() => {
                findings
                    .add(on_node(&causes::PARTITION).measured(format!("cut from {}", health.partitions.join(", "))));
            }
            Some(health) if health.in_maintenance => findings.add(on_node(&causes::MAINTENANCE)),
            // An alarm also makes a node unready, and has a finding of its own.
            Some(health) if !health.alarms.is_empty() => {}
            _ if !node.running && !node.name.is_empty() => findings.add(on_node(&causes::NODE_DOWN)),
            _ if !node.ready => findings.add(not_ready(node)),
            _ => {}
        }
    }
}

/// What a migration needs beyond that.
pub fn check_fitness(host: &Host, findings: &mut Findings) {
    let inventory = host.inventory;
    if !inventory.active_run.is_empty() {
        findings.add(causes::RUN_ACTIVE.on("run", &inventory.active_run));
    }
    for (node, health) in host.healths() {
        let is_relaxed = match health.from_outside {
            true => inventory.scratch_queue.as_ref().and_then(|it| it.relaxed_redeclaration.get(node).copied()),
            false => Some(health.relaxed_redeclaration),
        };
        if is_relaxed == Some(false) {
            findings.add(causes::RELAXED_CHECKS.on("node", node).measured("off").limit("on"));
        }
        if !health.alarms.is_empty() {
            findings.add(causes::ALARM.on("node", node).measured(health.alarms.join(" and ")));
        }
        let (percent, limit) =
            (100.0 * health.memory_used as f64 / health.memory_limit as f64, host.thresholds.max_memory_percent);
        if percent > limit && !health.alarms.iter().any(|alarm| alarm == "memory") {
            let measured = format!("{percent:.1}% of {}", size(health.memory_limit));
            findings.add(causes::MEMORY.on("node", node).measured(measured).limit(format!("{limit}%")));
        }
    }
    // Behind the fence, the setting has been judged already.
    let is_to_judge = !host.thresholds.admitted && host.candidates().next().is_some();
    if let Some(scratch) = inventory.scratch_queue.as_ref().filter(|it| is_to_judge && !it.failure.is_empty()) {
        findings.add(causes::RELAXED_UNKNOWN.on("cluster", "all nodes").measured(&scratch.failure));
    }
    check_snapshots(host, findings);
    check_balance(host, findings);
}

/// Faults of single releases, which matter only if something moves.
pub fn check_releases(host: &Host, findings: &mut Findings) {
    for (node, health) in host.healths() {
        let version = &health.broker_version;
        // The broker tracks only one session of each connection, so the others cannot even be listed.
        if release::is_3_12_before(version, 5) && health.plugins.iter().any(|plugin| plugin == "rabbitmq_amqp1_0") {
            findings.add(causes::AMQP10_SESSIONS.on("node", node).measured(version).limit("3.12.5 or later"));
        }
        // The next release went back to ignoring it when an AMQP client declares a queue.
        let decides = release::parse(version) == Some([3, 13, 3]) && host.default_queue_type().is_none();
        let default = if health.from_outside { "unknown" } else { &health.default_queue_type };
        if decides && !matches!(default, "" | CLASSIC) {
            let measured = format!("default_queue_type {default}");
            findings.add(causes::NODE_DEFAULT_TYPE.on("node", node).measured(measured));
        }
    }
}

fn check_snapshots(host: &Host, findings: &mut Findings) {
    for snapshot in &host.inventory.snapshots_in_progress {
        findings.add(causes::SNAPSHOT_IN_PROGRESS.on("snapshot", snapshot));
    }
    let kind = match host.options.snapshot() {
        SnapshotKind::Ebs => "ebs",
        SnapshotKind::Command => "command",
        SnapshotKind::None | SnapshotKind::Unspecified => return,
    };
    for (node, _) in host.healths().filter(|(_, health)| !health.snapshot_kinds.iter().any(|known| known == kind)) {
        findings.add(causes::SNAPSHOT_NOT_CONFIGURED.on("node", node).measured(format!("no {kind} snapshots")));
    }
}

fn check_balance(host: &Host, findings: &mut Findings) {
    let mut led: BTreeMap<&str, usize> = BTreeMap::new();
    for subject in host.subjects.iter().filter(|subject| subject.is_mirrored() && !subject.queue.leader.is_empty()) {
        *led.entry(&subject.queue.leader).or_default() += 1;
    }
    let total: usize = led.values().sum();
    let nodes = host.inventory.nodes.iter().filter(|node| node.running).count();
    if total < host.thresholds.min_queues_for_balance || host.candidates().next().is_none() {
        return;
    }
    let most = host.thresholds.max_leader_skew.unwrap_or(NOTABLE_SKEW) * total as f64 / nodes as f64;
    for (node, count) in led.into_iter().filter(|(_, count)| *count as f64 > most) {
        let seen = causes::LEADER_IMBALANCE.on("node", node).measured(format!("leads {count} of {total}"));
        findings.add(seen.limit(most.floor()));
    }
}
