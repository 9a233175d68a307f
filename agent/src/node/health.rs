//! The node's health: the broker's own view, and what the host shows.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use quorate_proto::v1::{Disk, Node, NodeHealth};
use serde_json::json;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};
use tokio::time::timeout;

use super::Probe;
use crate::fault::Fault;
use crate::stage::measure_disk;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(8);

/// Everything but the node's name.
pub async fn report(probe: &Probe, state_directory: &Path) -> Node {
    let answer = timeout(HEALTH_TIMEOUT, probe.ask_logged_in::<NodeHealth>(json!({"op": "health"}))).await;
    match answer.unwrap_or_else(|_| Err(Fault::Unavailable("the broker does not answer".into()))) {
        Ok((health, _)) => {
            let health = with_host(health, state_directory);
            let problem = problem(&health).unwrap_or_default();
            Node { running: true, ready: problem.is_empty(), problem, health: Some(health), ..Node::default() }
        }
        Err(fault) => Node { running: matches!(fault, Fault::Login(_)), problem: fault.to_string(), ..Node::default() },
    }
}

fn with_host(health: NodeHealth, state_directory: &Path) -> NodeHealth {
    let data_directory = health.data_disk.as_ref().map(|disk| Path::new(&disk.path));
    let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
    // A sidecar may not see the broker's volume. The broker's own figure, a few seconds old, then stands.
    let from_broker = health.data_disk.clone().filter(|disk: &Disk| disk.free_bytes > 0);
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
    NodeHealth {
        data_disk: data_directory.and_then(|path| measure_disk(path).ok()).or(from_broker),
        state_disk: measure_disk(state_directory).ok(),
        shared_disk: data_directory.and_then(device).is_some_and(|data| Some(data) == device(state_directory)),
        host_memory_available: system.available_memory(),
        ..health
    }
}

fn problem(health: &NodeHealth) -> Option<String> {
    if !health.alarms.is_empty() {
        Some(format!("a {} alarm is on: free some, or raise the limit", health.alarms.join(" and ")))
    } else if !health.partitions.is_empty() {
        Some(format!("it is partitioned from {}: heal the partition", health.partitions.join(", ")))
    } else if health.in_maintenance {
        Some("it is in maintenance: run `rabbitmq-upgrade revive`".into())
    } else if health.state_disk.is_none() {
        Some("the agent's state directory is gone: restart the agent".into())
    } else {
        None
    }
}
