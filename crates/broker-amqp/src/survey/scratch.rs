//! Learns two settings that the API does not show, from a scratch quorum queue.

use quorate_proto::v1::ScratchQueue;
use serde::Deserialize;
use serde_json::json;

use crate::management::{ApiError, Management};

pub const SCRATCH_QUEUES: &str = "quorate.scratch.";
/// The broker deletes the queue by itself if this process is killed.
const EXPIRES_MS: u64 = 60_000;

pub async fn declare(api: &Management, vhost: &str) -> ScratchQueue {
    let name = format!("{SCRATCH_QUEUES}{:016x}", rand::random::<u64>());
    let path = ["queues", vhost, &name];
    let outcome = declare_twice(api, &path).await;
    match (api.delete(&path).await, outcome) {
        (Err(error), Ok(shown)) => {
            tracing::warn!("the scratch queue {name} is left to expire: {error}");
            shown
        }
        (_, Ok(shown)) => shown,
        (_, Err(ApiError::Denied(_))) => failed(format!("the login may not declare a queue named {SCRATCH_QUEUES}*")),
        (_, Err(error)) => failed(error.to_string()),
    }
}

fn failed(failure: String) -> ScratchQueue {
    ScratchQueue { failure, ..ScratchQueue::default() }
}

async fn declare_twice(api: &Management, path: &[&str]) -> Result<ScratchQueue, ApiError> {
    #[derive(Deserialize)]
    struct Node {
        name: String,
        running: bool,
    }
    #[derive(Deserialize)]
    struct Queue {
        members: Vec<String>,
    }
    let arguments = |kind| json!({"x-queue-type": kind, "x-expires": EXPIRES_MS});
    api.put(path, &json!({"durable": true, "arguments": arguments("quorum")})).await?;
    let mut shown = ScratchQueue::default();
    for Node { name, .. } in api.get_always::<Vec<Node>>("nodes").await?.into_iter().filter(|node| node.running) {
        // The node that is named judges the declaration, by its own setting.
        let is_relaxed =
            match api.put(path, &json!({"durable": true, "arguments": arguments("classic"), "node": name})).await {
                Err(ApiError::Rejected(why)) if why.contains("inequivalent arg 'x-queue-type'") => false,
                outcome => outcome.map(|()| true)?,
            };
        shown.relaxed_redeclaration.insert(name, is_relaxed);
    }
    shown.replicas = api.get::<Queue>(path).await?.members.len().try_into().unwrap_or(u32::MAX);
    Ok(shown)
}
