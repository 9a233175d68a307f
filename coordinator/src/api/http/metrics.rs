//! The coordinator's Prometheus gauges.

use std::time::Duration;

use quorate_proto::v1::RunStatus;
use quorate_service::metrics::Gauges;
use tokio::time::timeout;

use super::calls::Visitor;
use super::refusal::Reply;
use crate::report::{seconds, word};

/// Well inside the ten seconds that Prometheus allows a scrape.
const NODES_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn scrape(visitor: Visitor) -> Reply<Gauges> {
    let nodes = timeout(NODES_TIMEOUT, visitor.nodes()).await.ok().and_then(Result::ok);
    let runs = visitor.runs().await?;
    let mut gauges = Gauges::default();

    // A broker in trouble must not hide a fence that is up.
    gauges.set("cluster_readable", "Whether the coordinator can list the cluster's nodes", &[], nodes.is_some());
    for node in nodes.map(|reply| reply.nodes).unwrap_or_default() {
        let labels = [("node", node.name.as_str()), ("agent", &node.agent_url)];
        gauges.set("node_ready", "Whether the node and its agent could take part in a run", &labels, node.ready);
    }

    // The latest run and the unfinished ones: past runs would be series that never change again.
    let matters = |status| matches!(status, RunStatus::Pending | RunStatus::InProgress | RunStatus::RollbackPending);
    for (_, run) in runs.iter().enumerate().filter(|(age, run)| *age == 0 || matters(run.status())) {
        let counts = run.counts;
        let labels = [("vhost", run.vhost.as_str()), ("run", &run.id)];
        let with = |name, value| [labels[0], labels[1], (name, value)];
        let status = word(run.status().as_str_name(), "RUN_STATUS_");
        gauges.set("run_status", "1 for the run's status", &with("status", &status), true);
        gauges.set("run_fenced", "Whether clients are kept out", &labels, run.fenced);
        gauges.set("run_waiting", "Whether the run waits for something", &labels, !run.waiting_for.is_empty());
        gauges.set("run_outage_seconds", "How long clients have been kept out", &labels, seconds(run.outage));
        for (state, queues) in [
            ("all", counts.queues),
            ("completed", counts.completed_queues),
            ("skipped", counts.skipped_queues),
            ("failed", counts.failed_queues),
        ] {
            gauges.set("run_queues", "The run's queues", &with("state", state), queues);
        }
        for (state, messages) in [
            ("all", counts.messages),
            ("drained", counts.drained_messages),
            ("confirmed", counts.confirmed_messages),
            ("expired", counts.expired_messages),
            ("possibly_repeated", counts.possibly_repeated_messages),
        ] {
            gauges.set("run_messages", "The run's messages", &with("state", state), messages as f64);
        }
        let settled = counts.completed_queues + counts.skipped_queues + counts.failed_queues;
        let work = counts.drained_messages + counts.confirmed_messages + u64::from(settled);
        gauges.set("run_progress", "A number that changes whenever the run gets further", &labels, work as f64);
    }
    Ok(gauges)
}
