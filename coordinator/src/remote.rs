//! An agent, as an executor that is reached over gRPC.

use std::sync::Arc;

use anyhow::ensure;
use async_trait::async_trait;
use quorate_core::task::Task;
use quorate_core::{Fault, Result};
use quorate_engine::cluster::Agents;
use quorate_engine::executor::{Executor, SnapshotOrder};
use quorate_proto::v1::agent_service_client::AgentServiceClient;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{
    AuditQueuesRequest, Authority, ChangeFenceRequest, Entry, FenceChange, FindBacklogsRequest, Inventory,
    LeaseRequest, ListJournalsRequest, ListJournalsResponse, ManageSnapshotsRequest, MoveEvent, Node,
    ReadJournalRequest, ReportRequest, SnapshotKind, SweepRequest, TakeInventoryRequest, TakeStepRequest,
    WriteJournalRequest,
};
use quorate_service::transport::faults::fault;
use quorate_service::transport::{Connection, Security};
use quorate_service::{MAX_MESSAGE_BYTES, RELEASE};
use tokio::sync::watch;
use tonic::{Response, Status};

struct Remote(AgentServiceClient<Connection>);

pub fn connect(urls: &[String], security: &Security) -> anyhow::Result<Agents> {
    let connect = |(earlier, url): (usize, &String)| {
        ensure!(!urls[..earlier].contains(url), "the agent {url} is given twice");
        let client = AgentServiceClient::new(security.connect(url)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok((url.clone(), Arc::new(Remote(client)) as Arc<dyn Executor>))
    };
    urls.iter().enumerate().map(connect).collect()
}

fn reply<T>(outcome: std::result::Result<Response<T>, Status>) -> Result<T> {
    outcome.map(Response::into_inner).map_err(fault)
}

fn empty_answer() -> Fault {
    Fault::unavailable("the agent's answer is empty")
}

#[async_trait]
impl Executor for Remote {
    async fn report(&self) -> Result<Node> {
        let response = reply(self.0.clone().report(ReportRequest {}).await)?;
        let node = response.node.ok_or_else(empty_answer)?;
        if response.release == RELEASE {
            return Ok(node);
        }
        let problem = format!("its agent is not of the coordinator's release: upgrade both to one, such as {RELEASE}");
        Ok(Node { ready: false, problem, health: None, ..node })
    }

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        let request = TakeInventoryRequest { vhost: vhost.into(), other_vhosts };
        reply(self.0.clone().take_inventory(request).await)?.inventory.ok_or_else(empty_answer)
    }

    async fn find_backlogs(&self, vhost: &str, queues: &[String]) -> Result<Vec<String>> {
        let request = FindBacklogsRequest { vhost: vhost.into(), queues: queues.into() };
        Ok(reply(self.0.clone().find_backlogs(request).await)?.queues)
    }

    async fn lease(&self, terms: LeaseRequest) -> Result<bool> {
        Ok(reply(self.0.clone().lease(terms).await)?.granted)
    }

    async fn list_journals(&self) -> Result<ListJournalsResponse> {
        reply(self.0.clone().list_journals(ListJournalsRequest {}).await)
    }

    async fn read_journal(&self, run: &str) -> Result<Vec<Entry>> {
        Ok(reply(self.0.clone().read_journal(ReadJournalRequest { run_id: run.into() }).await)?.entries)
    }

    async fn write_journal(&self, authority: &Authority, run: &str, position: u64, entries: Vec<Entry>) -> Result<()> {
        let request = WriteJournalRequest { authority: Some(authority.clone()), run_id: run.into(), position, entries };
        reply(self.0.clone().write_journal(request).await).map(drop)
    }

    async fn change_fence(&self, authority: &Authority, change: &FenceChange) -> Result<()> {
        let request = ChangeFenceRequest { authority: Some(authority.clone()), change: Some(change.clone()) };
        reply(self.0.clone().change_fence(request).await).map(drop)
    }

    async fn take_step(&self, authority: &Authority, task: &Task, progress: &watch::Sender<u64>) -> Result<Kind> {
        let request = TakeStepRequest { authority: Some(authority.clone()), task: Some(task.clone().into()) };
        let mut replies = reply(self.0.clone().take_step(request).await)?;
        while let Some(reply) = replies.message().await.map_err(fault)? {
            progress.send_replace(reply.progress);
            if let Some(outcome) = reply.event.and_then(|event| event.kind) {
                return Ok(outcome);
            }
        }
        Err(Fault::unavailable("the agent ended the step"))
    }

    async fn audit(&self, authority: &Authority, tasks: &[Task], impatient: bool) -> Result<Vec<MoveEvent>> {
        let tasks = tasks.iter().map(|task| task.clone().into()).collect();
        let request = AuditQueuesRequest { authority: Some(authority.clone()), tasks, impatient };
        Ok(reply(self.0.clone().audit_queues(request).await)?.events)
    }

    async fn snapshots(&self, kind: SnapshotKind, order: SnapshotOrder<'_>) -> Result<Vec<String>> {
        let (authority, take, delete) = match order {
            SnapshotOrder::ListUnfinished => (None, "", &[][..]),
            SnapshotOrder::Take(authority, label) => (Some(authority.clone()), label, &[][..]),
            SnapshotOrder::Delete(authority, ids) => (Some(authority.clone()), "", ids),
        };
        let request = ManageSnapshotsRequest { authority, kind: kind.into(), take: take.into(), delete: delete.into() };
        Ok(reply(self.0.clone().manage_snapshots(request).await)?.ids)
    }

    async fn sweep(&self, authority: &Authority, run: &str, kept: &[String]) -> Result<()> {
        let request = SweepRequest { authority: Some(authority.clone()), run_id: run.into(), kept: kept.into() };
        reply(self.0.clone().sweep(request).await).map(drop)
    }
}
