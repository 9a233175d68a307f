//! Snapshots of each node's data: taken behind the fence, deleted after success.

use std::time::Duration;

use futures::future::join_all;
use quorate_core::journal::RunState;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Halted, ManageSnapshotsRequest, Snapshot, SnapshotKind};
use tonic::{Code, Status};

use super::driver::Driver;

const TIMEOUT: Duration = Duration::from_secs(3600);

impl Driver<'_> {
    pub async fn take_snapshots(&self) {
        let kind = self.log.read(|state| state.options().snapshot());
        let begun = self.pass(|pass| pass.snapshots_taken);
        if matches!(kind, SnapshotKind::Unspecified | SnapshotKind::None) || begun || self.is_winding_down() {
            return;
        }
        let take = &self.log.read(|state| format!("{}.{}", state.id(), state.passes.len()));
        let nodes = self.log.read(RunState::live_nodes);
        let request = || ManageSnapshotsRequest { take: take.clone(), ..ManageSnapshotsRequest::default() };
        let snapshot = async |node: &String| {
            // An agent that is away is waited for. A snapshot that fails is not.
            let attempt = || async {
                match self.manage(node, request()).await {
                    Err(status) if status.code() != Code::FailedPrecondition => Err(status),
                    outcome => Ok(outcome),
                }
            };
            match self.retry(node, attempt).await {
                Ok(ids) => ids.into_iter().for_each(|id| self.record(node, id, false)),
                Err(status) => {
                    let reason = format!("the snapshot of {node} failed: {}", status.message());
                    self.log.append(Event::Halted(Halted { reason, blockers: Vec::new() }));
                }
            }
        };
        join_all(nodes.iter().map(snapshot)).await;
        self.commit(Event::Marker(quorate_proto::v1::Marker::SnapshotsTaken.into())).await;
    }

    /// One that cannot be deleted stays listed on the run, which has succeeded all the same.
    pub async fn delete_snapshots(&self) {
        let (wanted, snapshots) =
            self.log.read(|state| (state.has_succeeded() && !state.options().keep_snapshots, state.snapshots.clone()));
        let delete = async |Snapshot { node, id, .. }| {
            let request = ManageSnapshotsRequest { delete: vec![id.clone()], ..ManageSnapshotsRequest::default() };
            match self.manage(&node, request).await {
                Ok(_) => self.record(&node, id, true),
                Err(status) => tracing::warn!(run = self.log.id, "cannot delete snapshot {id}: {}", status.message()),
            }
        };
        join_all(snapshots.into_iter().filter(|snapshot| wanted && !snapshot.deleted).map(delete)).await;
    }

    fn record(&self, node: &str, id: String, deleted: bool) {
        self.log.append(Event::Snapshot(Snapshot { node: node.into(), id, deleted }));
    }

    async fn manage(&self, node: &str, request: ManageSnapshotsRequest) -> Result<Vec<String>, Status> {
        let agent = self.coordinator.cluster.agents.of_node(node).await?;
        let kind = self.log.read(|state| state.options().snapshot);
        let request = ManageSnapshotsRequest { authority: self.authority(), kind, ..request };
        Ok(agent.within(TIMEOUT, agent.client().manage_snapshots(request)).await?.ids)
    }
}
