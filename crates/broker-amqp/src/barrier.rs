//! Waits until every node knows what has been declared and bound.
//!
//! With Khepri, a node can learn of a binding long after its reply, and would meanwhile confirm a publish that it routes
//! nowhere. It applies changes in order, and answers for a change of its own only once it has applied that.

use futures::future::try_join_all;
use quorate_core::{Fault, Result};
use quorate_engine::broker::Place;
use serde_json::json;

use crate::management::{ApiError, Management};
use crate::{names, view};

pub async fn pass_on_every_node(management: &Management, at: Place<'_>) -> Result<()> {
    let nodes = view::nodes(management).await?;
    let passes = nodes.iter().filter(|node| node.running).map(async |node| {
        let path = ["exchanges", at.vhost, &names::passing_exchange(at)];
        management.put(&path, &json!({"type": "fanout", "durable": true, "node": node.name})).await?;
        management.delete(&path).await
    });
    match try_join_all(passes).await {
        // A node has just stopped.
        Err(ApiError::Rejected(why)) => Err(Fault::Unavailable(why)),
        outcome => Ok(outcome.map(drop)?),
    }
}
