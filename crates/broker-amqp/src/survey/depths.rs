//! Adds to the live counts what only statistics tell: bytes, and the counts of quorum queues.

use std::collections::HashMap;

use quorate_proto::v1::{Depth, Queue};
use serde::Deserialize;

use super::row::Counts;
use crate::management::{ApiError, Management};

const COLUMNS: &str = "columns=name,messages_ready,messages_unacknowledged,message_bytes";

#[derive(Clone, Default, Deserialize)]
struct Statistics {
    name: String,
    #[serde(flatten)]
    counts: Counts,
    message_bytes: Option<u64>,
}

pub async fn complete(api: &Management, vhost: &str, queues: &mut [Queue]) -> Result<(), ApiError> {
    let is_incomplete =
        |queue: &Queue| queue.r#type == "quorum" || queue.depth.is_some_and(|depth| depth != Depth::default());
    if !queues.iter().any(is_incomplete) {
        return Ok(());
    }
    let rows: Vec<Statistics> = api.query(&["queues", vhost], COLUMNS).await?;
    let rows: HashMap<_, _> = rows.iter().map(|row| (row.name.as_str(), row)).collect();
    for queue in queues.iter_mut().filter(|queue| is_incomplete(queue)) {
        add(queue, rows.get(queue.name.as_str()).copied().unwrap_or(&Statistics::default()));
    }
    Ok(())
}

/// The statistics are seconds old, so they give only the size of an average message.
fn add(queue: &mut Queue, statistics: &Statistics) {
    // With statistics off there are no bytes, and a quorum queue's counts read as zero until it has reported.
    let past = statistics.counts.depth().zip(statistics.message_bytes);
    if queue.r#type == "quorum" {
        queue.depth = past.map(|(depth, _)| depth);
    }
    let bytes_of = |count: u64| {
        let (depth, bytes) = past?;
        let messages = u128::from(depth.ready) + u128::from(depth.unacknowledged);
        (u128::from(bytes) * u128::from(count)).checked_div(messages)?.try_into().ok()
    };
    let Some(depth) = queue.depth.as_mut().filter(|depth| **depth != Depth::default()) else { return };
    match bytes_of(depth.ready).zip(bytes_of(depth.unacknowledged)) {
        Some(bytes) => (depth.ready_bytes, depth.unacknowledged_bytes) = bytes,
        None => queue.bytes_unknown = true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn completed(kind: &str, ready: Option<u64>, statistics: serde_json::Value) -> (Option<(u64, u64)>, bool) {
        let depth = ready.map(|ready| Depth { ready, ..Depth::default() });
        let mut queue = Queue { r#type: kind.into(), depth, ..Queue::default() };
        add(&mut queue, &serde_json::from_value(statistics).expect("statistics"));
        (queue.depth.map(|depth| (depth.ready, depth.ready_bytes)), queue.bytes_unknown)
    }

    #[test]
    fn bytes_are_scaled_to_the_live_count_or_else_unknown() {
        let past = |count, bytes| json!({"name": "q", "messages_ready": count, "messages_unacknowledged": 0, "message_bytes": bytes});
        assert_eq!(completed("classic", Some(30), past(10, 1000)), (Some((30, 3000)), false));
        assert_eq!(completed("classic", Some(30), past(0, 0)), (Some((30, 0)), true));
        assert_eq!(completed("classic", Some(30), json!({"name": "q"})), (Some((30, 0)), true));
        assert_eq!(completed("quorum", None, past(10, 1000)), (Some((10, 1000)), false));
        let uncounted = json!({"name": "q", "messages_ready": 0, "messages_unacknowledged": 0});
        assert_eq!(completed("quorum", None, uncounted), (None, false));
    }
}
