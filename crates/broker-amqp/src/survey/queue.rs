//! One queue as it is now, never from statistics.

use std::time::Duration;

use quorate_core::planner::parse_release;
use quorate_proto::v1::Queue;
use serde::Deserialize;
use tokio::time::timeout;

use super::listing::{self, LIVE, STORED};
use super::policies::Policies;
use super::row::Row;
use super::vhost;
use crate::management::{ApiError, Management, found};

/// The broker itself waits for a queue's answer for ever.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// Earlier releases give live counts and the policy's name only in a listing.
const COUNTS_ONE_QUEUE: [u32; 3] = [3, 13, 1];

/// The queue, and the nodes on which a quorum queue's member runs. Only a classic queue that answers has a depth, and
/// no bytes.
pub(crate) async fn read_queue(
    api: &Management,
    vhost: &str,
    name: &str,
    policies: &Policies,
) -> Result<Option<(Queue, Vec<String>)>, ApiError> {
    let Some(row) = find(api, vhost, name, policies).await? else { return Ok(None) };
    let newer = if policies.are_older_than(&row) { Some(Policies::read(api, vhost).await?) } else { None };
    let queue = newer.as_ref().unwrap_or(policies).applied().queue(&row);
    Ok(Some((queue, row.online.unwrap_or_default())))
}

async fn find(api: &Management, vhost: &str, name: &str, policies: &Policies) -> Result<Option<Row>, ApiError> {
    let path = ["queues", vhost, name];
    let is_recent = parse_release(&policies.version).is_some_and(|release| release >= COUNTS_ONE_QUEUE);
    let first = match is_recent {
        true => match answered(found(in_time(api, api.verbatim::<Row>(&path, LIVE)).await))? {
            Some(Some(row)) if row.is_whole() => return Ok(Some(row.naming_policy())),
            Some(None) => None,
            _ => found(api.verbatim::<Row>(&path, STORED).await)?,
        },
        false => found(api.verbatim(&path, STORED).await)?,
    };
    let row = match first {
        Some(row) => row,
        // A durable queue is not found while its node is down or starting.
        None if !runs_everywhere(api, vhost).await? => return Ok(listing::defined(api, vhost).await?.remove(name)),
        None => match found(api.verbatim(&path, STORED).await)? {
            Some(row) => row,
            None => return Ok(None),
        },
    };
    if is_recent || !(row.is_classic() || policies.applied().contenders(&row).len() > 1) {
        return Ok(Some(row));
    }
    let listed = answered(in_time(api, policies.listing.row(api, vhost, name)).await)?.flatten();
    Ok(Some(listed.unwrap_or(row)))
}

async fn in_time<T>(api: &Management, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(ANSWER_TIMEOUT, call).await.unwrap_or_else(|_| Err(api.unreachable("a queue does not answer")))
}

/// None when the request failed, as it does for a queue whose process has died.
fn answered<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Err(ApiError::Failed(_) | ApiError::Unreachable(_)) => Ok(None),
        other => other.map(Some),
    }
}

async fn runs_everywhere(api: &Management, vhost: &str) -> Result<bool, ApiError> {
    #[derive(Deserialize)]
    struct Node {
        name: String,
    }
    let (nodes, vhost) = tokio::try_join!(api.get_always::<Vec<Node>>("nodes"), vhost::describe(api, vhost))?;
    Ok(nodes.iter().all(|node| vhost.cluster_state.0.get(&node.name).is_some_and(|state| state == "running")))
}
