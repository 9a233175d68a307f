//! Finds the members of a quorum queue that are of no use to it.

use std::time::Duration;

use quorate_core::Result;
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
pub async fn were_never_led(management: &Management, at: Place<'_>) -> Result<bool> {
    if !have_not_voted(management, at).await? {
        return Ok(false);
    }
    sleep(SECOND_LOOK).await;
    have_not_voted(management, at).await
}

/// False where the broker does not say: before RabbitMQ 3.13, or when a node has only just stopped.
async fn have_not_voted(management: &Management, at: Place<'_>) -> Result<bool> {
    #[derive(Deserialize)]
    struct Member {
        /// Empty for one that does not answer.
        #[serde(rename = "Term")]
        term: Value,
    }
    let members: Vec<Member> = match management.get(&["queues", "quorum", at.vhost, at.queue, "status"]).await {
        Err(ApiError::NotFound | ApiError::Failed(_)) => return Ok(false),
        members => members?,
    };
    let terms: Vec<_> = members.iter().map(|member| member.term.as_u64()).collect();
    Ok(terms.iter().flatten().all(|&term| term == 0) && 2 * terms.iter().flatten().count() > terms.len())
}
