//! Whether a node is ready for a run.

use std::time::Duration;

use quorate_core::Fault;
use quorate_proto::v1::{Node, NodeHealth};
use tokio::time::timeout;

use super::interface::Machine;
use crate::broker::Broker;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(8);

/// Everything but the node's name.
pub async fn report(broker: &dyn Broker, machine: &dyn Machine) -> Node {
    let answer = timeout(HEALTH_TIMEOUT, broker.health()).await;
    match answer.unwrap_or_else(|_| Err(Fault::unavailable("the broker does not answer"))) {
        Ok(health) => {
            let health = machine.measure(health);
            let problem = problem(&health).unwrap_or_default();
            Node { running: true, ready: problem.is_empty(), problem, health: Some(health), ..Node::default() }
        }
        Err(fault) => Node { running: matches!(fault, Fault::Login(_)), problem: fault.to_string(), ..Node::default() },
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
