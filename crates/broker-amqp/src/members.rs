//! What a quorum queue's members are doing, and which are of no use to it.

use std::time::Duration;

use quorate_core::{Observation, Result};
use quorate_engine::broker::Place;
use quorate_proto::v1::Queue;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use crate::management::{ApiError, Management};
use crate::survey::read_queue;
use crate::view::{self, Node, View};

const SECOND_LOOK: Duration = Duration::from_millis(1500);

/// The running nodes that lack their member. A second look rules out a node that has only just stopped, and a member
/// that is being restarted.
pub async fn absent(
    management: &Management,
    at: Place<'_>,
    view: &View,
    queue: &Queue,
    online: &[String],
) -> Result<Vec<String>> {
    if not_online(queue, online, &view.nodes).is_empty() {
        return Ok(Vec::new());
    }
    sleep(SECOND_LOOK).await;
    let before = view::nodes(management).await?;
    let queue = read_queue(management, at.vhost, at.queue, &view.policies).await?;
    let mut nodes = view::nodes(management).await?;
    nodes.retain(|node| before.iter().any(|earlier| earlier.name == node.name && earlier.running));
    Ok(queue.map_or(Vec::new(), |(queue, online)| not_online(&queue, &online, &nodes)))
}

fn not_online(queue: &Queue, online: &[String], nodes: &[Node]) -> Vec<String> {
    let is_member = |node: &String| *node == queue.leader || queue.replicas.contains(node);
    let running = nodes.iter().filter(|node| node.running).map(|node| &node.name);
    running.filter(|node| is_member(node) && !online.contains(node)).cloned().collect()
}

/// Whether the queue has never had a leader, and so has never held a message. The management API drops a declaration
/// halfway if its client dies, and members that nobody has told to hold an election wait for ever.
pub async fn were_never_led(management: &Management, at: Place<'_>, seen: &Observation) -> Result<bool> {
    let have_not_voted = async || -> Result<bool> {
        let terms: Vec<_> = statuses(management, at, seen).await?.iter().map(|it| it.term.as_u64()).collect();
        Ok(terms.iter().flatten().all(|&term| term == 0) && 2 * terms.iter().flatten().count() > terms.len())
    };
    if !have_not_voted().await? {
        return Ok(false);
    }
    sleep(SECOND_LOOK).await;
    have_not_voted().await
}

/// Whether the leader has applied every command in its log. None if unknown.
pub async fn have_applied_all(management: &Management, at: Place<'_>, seen: &Observation) -> Result<Option<bool>> {
    let leader = statuses(management, at, seen).await?.into_iter().find(|member| member.state == "leader");
    Ok(leader.and_then(|leader| Some(leader.applied.as_u64()? >= leader.logged.as_u64()?)))
}

/// A member that does not answer has no numbers.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    #[serde(rename = "Raft State")]
    state: Value,
    #[serde(rename = "Term")]
    term: Value,
    #[serde(rename = "Last Log Index")]
    logged: Value,
    #[serde(rename = "Last Applied")]
    applied: Value,
}

/// Empty where the broker does not say: before RabbitMQ 3.13, and while a node is down.
async fn statuses(management: &Management, at: Place<'_>, seen: &Observation) -> Result<Vec<Status>> {
    if seen.running_nodes.len() < seen.nodes {
        return Ok(Vec::new());
    }
    match management.get(&["queues", "quorum", at.vhost, at.queue, "status"]).await {
        Err(ApiError::NotFound | ApiError::Failed(_)) => Ok(Vec::new()),
        statuses => Ok(statuses?),
    }
}
