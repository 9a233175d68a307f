//! An upper bound on what a run writes to each file system.

use std::collections::HashMap;

use quorate_proto::v1::{DiskNeed, Move, Staging};

use crate::planner::{
    causes,
    findings::{Findings, size},
    host::Host,
};

/// The broker counts only bodies. This allows for a message's properties, headers and framing.
const BYTES_A_MESSAGE: u64 = 1024;
/// A quorum queue's directory, configuration and first segment with its index.
const BYTES_A_QUEUE: u64 = 256 << 10;
/// A message is in the write-ahead log and in a segment at once.
const COPIES_IN_A_REPLICA: u64 = 2;

pub fn check(host: &Host, moves: &[Move], findings: &mut Findings) -> Vec<DiskNeed> {
    if moves.is_empty() {
        return Vec::new();
    }
    let stored = |step: &Move| step.bytes + step.messages * BYTES_A_MESSAGE;
    // The broker picks the followers, so any node may get a replica of every queue.
    let replicas: u64 = moves.iter().map(|step| COPIES_IN_A_REPLICA * stored(step) + BYTES_A_QUEUE).sum();
    let mut spools: HashMap<&str, u64> = HashMap::new();
    let mut in_broker = replicas + host.thresholds.disk_headroom;
    if host.options.staging() == Staging::Queue {
        in_broker += replicas;
    } else {
        for step in moves {
            for node in [&step.source_node, &step.peer_node] {
                *spools.entry(node).or_default() += stored(step);
            }
        }
    }

    // With no agents, one directory takes a single copy of every spool.
    let in_one_place = if spools.is_empty() { 0 } else { moves.iter().map(stored).sum() };

    let mut needs = Vec::new();
    for (node, health) in host.healths() {
        let spooled = if health.from_outside && !host.abilities.shares_fence {
            in_one_place
        } else {
            spools.get(node).copied().unwrap_or(0)
        };
        let (beside_data, apart) = if health.shared_disk { (spooled, 0) } else { (0, spooled) };
        let disks =
            [(&health.data_disk, in_broker + beside_data, health.disk_free_limit), (&health.state_disk, apart, 0)];
        for (disk, needed_bytes, reserved) in disks.into_iter().filter(|(_, needed, _)| *needed > 0) {
            let needed = format!("needs {}", size(needed_bytes));
            let Some(disk) = disk else {
                // A hosted broker may never show it. The check then says that it was not made.
                if !health.from_outside {
                    findings.add(causes::DISK.on("node", node).measured(needed).limit("free space unknown"));
                }
                continue;
            };
            let available_bytes = disk.free_bytes.saturating_sub(reserved);
            if needed_bytes > available_bytes {
                let seen = causes::DISK.on("node", node).measured(format!("{needed} in {}", disk.path));
                findings.add(seen.limit(size(available_bytes)));
            }
            needs.push(DiskNeed { node: node.into(), path: disk.path.clone(), needed_bytes, available_bytes });
        }
    }
    needs
}
