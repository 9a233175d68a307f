//! Snapshots of each node's data: taken behind the fence, deleted after success.

use std::time::Duration;

use futures::future::join_all;
use quorate_core::journal::RunState;
use quorate_core::model::halted;
use quorate_core::{Fault, Result};
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Marker, Snapshot};

use super::context::Run;
use crate::executor::SnapshotOrder;

const TIMEOUT: Duration = Duration::from_secs(3600);

pub async fn take(run: &Run<'_>) {
    let label = &run.log.read(|state| format!("{}.{}", state.id(), state.passes.len()));
    let snapshot = async |node: &String| {
        // An agent that is away is waited for. A snapshot that fails is not.
        let attempt = || async {
            match order(run, node, SnapshotOrder::Take(run.authority, label)).await {
                Err(Fault::Refused(why)) => Ok(Err(why)),
                outcome => outcome.map(Ok),
            }
        };
        match run.log.retry(node, attempt).await {
            Ok(ids) => ids.into_iter().for_each(|id| record(run, node, id, false)),
            Err(why) => run.log.append(halted(format!("the snapshot of {node} failed: {why}"))),
        }
    };
    join_all(run.log.read(RunState::live_nodes).iter().map(snapshot)).await;
    run.journal.commit(Event::Marker(Marker::SnapshotsTaken.into())).await;
}

/// One that cannot be deleted stays listed on the run, which has succeeded all the same.
pub async fn delete(run: &Run<'_>) {
    let (wanted, snapshots) =
        run.log.read(|state| (state.has_succeeded() && !state.options.keep_snapshots, state.snapshots.clone()));
    let delete = async |Snapshot { node, id, .. }| match order(
        run,
        &node,
        SnapshotOrder::Delete(run.authority, std::slice::from_ref(&id)),
    )
    .await
    {
        Ok(_) => record(run, &node, id, true),
        Err(fault) => tracing::warn!(run = run.log.id, "cannot delete snapshot {id}: {fault}"),
    };
    join_all(snapshots.into_iter().filter(|snapshot| wanted && !snapshot.deleted).map(delete)).await;
}

fn record(run: &Run<'_>, node: &str, id: String, deleted: bool) {
    run.log.append(Event::Snapshot(Snapshot { node: node.into(), id, deleted }));
}

async fn order(run: &Run<'_>, node: &str, order: SnapshotOrder<'_>) -> Result<Vec<String>> {
    let (agent, kind) = (run.agents.of_node(node).await?, run.log.read(|state| state.options.snapshot()));
    agent.within(TIMEOUT, agent.executor.snapshots(kind, order)).await
}
