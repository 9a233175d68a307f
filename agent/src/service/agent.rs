//! What the coordinator asks of an agent.

use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use quorate_core::model::Backlog;
use quorate_proto::v1::agent_service_server::AgentService;
use quorate_proto::v1::*;
use quorate_service::transport::{Need, authorize};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use tracing::Instrument;

use super::{Agent, Replies, Reply};
use crate::fault::Fault;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

fn command<T>(request: Request<T>) -> Result<T, Status> {
    authorize(&request, Need::Command).map(|_| request.into_inner())
}

#[tonic::async_trait]
impl AgentService for Agent {
    type TakeStepStream = Replies<TakeStepResponse>;

    async fn report(&self, request: Request<ReportRequest>) -> Reply<ReportResponse> {
        authorize(&request, Need::Read)?;
        Ok(Response::new(ReportResponse { node: Some(self.node().await), release: quorate_service::RELEASE.into() }))
    }

    async fn take_inventory(&self, request: Request<TakeInventoryRequest>) -> Reply<TakeInventoryResponse> {
        let request = command(request)?;
        let inventory = self.mover.probe.inventory(&request.vhost, request.other_vhosts).await?;
        Ok(Response::new(TakeInventoryResponse { inventory: Some(inventory) }))
    }

    async fn find_backlogs(&self, request: Request<FindBacklogsRequest>) -> Reply<FindBacklogsResponse> {
        let FindBacklogsRequest { vhost, queues: asked } = command(request)?;
        let mut queues = Vec::new();
        for queue in asked {
            match self.mover.probe.observe(&vhost, &queue).await {
                // The swap deals with these two.
                Err(Fault::NotFound(_)) => {}
                Ok(seen) if seen.is_dead() => {}
                seen => queues.extend(seen?.depth()?.is_some_and(|depth| depth.messages() > 0).then_some(queue)),
            }
        }
        Ok(Response::new(FindBacklogsResponse { queues }))
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Reply<LeaseResponse> {
        let terms = command(request)?;
        let granted = self.lease.request(terms.clone()).await?;
        if granted {
            let learnt = self.mover.peers.learn(&terms.peers, &self.security);
            learnt.map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
        }
        Ok(Response::new(LeaseResponse { granted }))
    }

    async fn list_journals(&self, request: Request<ListJournalsRequest>) -> Reply<ListJournalsResponse> {
        command(request)?;
        Ok(Response::new(ListJournalsResponse {
            heads: self.store.heads().await.map_err(Fault::from)?,
            authority: self.lease.terms().await.authority,
            node: self.remembered_node().await,
        }))
    }

    async fn read_journal(&self, request: Request<ReadJournalRequest>) -> Reply<ReadJournalResponse> {
        let entries = self.store.read(&command(request)?.run_id).await.map_err(Fault::from)?;
        Ok(Response::new(ReadJournalResponse { entries }))
    }

    async fn write_journal(&self, request: Request<WriteJournalRequest>) -> Reply<WriteJournalResponse> {
        let request = command(request)?;
        let _grant = self.lease.check(request.authority.as_ref()).await?;
        self.store.write(&request.run_id, request.position, request.entries).await.map_err(Fault::from)?;
        Ok(Response::new(WriteJournalResponse {}))
    }

    async fn change_fence(&self, request: Request<ChangeFenceRequest>) -> Reply<ChangeFenceResponse> {
        let request = command(request)?;
        drop(self.lease.check(request.authority.as_ref()).await?);
        self.mover.probe.change_fence(&request.change.unwrap_or_default()).await?;
        Ok(Response::new(ChangeFenceResponse {}))
    }

    async fn take_step(&self, request: Request<TakeStepRequest>) -> Reply<Self::TakeStepStream> {
        let request = command(request)?;
        let superseded = self.lease.check(request.authority.as_ref()).await?.superseded.clone();
        let task = request.task.unwrap_or_default();
        let (run, queue) = (task.key.split('.').next(), task.plan.as_ref().map(|plan| &plan.queue));
        let span = tracing::info_span!("step", run, queue, step = ?task.step());
        let (replies, receiver) = mpsc::channel(4);
        let mover = self.mover.clone();
        let step = async move {
            let (progress, watched) = watch::channel(0);
            let outcome = tokio::select! {
                outcome = mover.take_step(&task, &progress) => outcome,
                () = relay(watched, &replies) => return,
                () = replies.closed() => return,
                () = superseded.cancelled() => return,
            };
            let progress = *progress.borrow();
            if let Err(fault) = &outcome {
                tracing::warn!("{fault}");
                let _ = replies.send(Ok(TakeStepResponse { progress, event: None })).await;
            }
            let last = outcome.map(|event| TakeStepResponse { progress, event: Some(event) });
            let _ = replies.send(last.map_err(Status::from)).await;
        };
        tokio::spawn(step.instrument(span));
        Ok(Response::new(ReceiverStream::new(receiver).boxed()))
    }

    async fn audit_queues(&self, request: Request<AuditQueuesRequest>) -> Reply<AuditQueuesResponse> {
        let request = command(request)?;
        drop(self.lease.check(request.authority.as_ref()).await?);
        Ok(Response::new(AuditQueuesResponse { events: self.mover.audit(&request.tasks, request.impatient).await? }))
    }

    async fn manage_snapshots(&self, request: Request<ManageSnapshotsRequest>) -> Reply<ManageSnapshotsResponse> {
        let request = command(request)?;
        let kind = request.kind();
        let ids = if request.take.is_empty() && request.delete.is_empty() {
            self.snapshots.in_progress(kind).await
        } else if request.take.is_empty() {
            drop(self.lease.check(request.authority.as_ref()).await?);
            self.snapshots.delete(kind, &request.delete).await.map(|()| Vec::new())
        } else {
            drop(self.lease.check(request.authority.as_ref()).await?);
            let node = self.node().await;
            let disk =
                node.health.and_then(|health| health.data_disk).ok_or_else(|| Status::unavailable(node.problem))?;
            self.snapshots.take(kind, &request.take, &node.name, Path::new(&disk.path)).await
        };
        let ids = ids.map_err(|error| Status::failed_precondition(format!("{error:#}")))?;
        Ok(Response::new(ManageSnapshotsResponse { ids }))
    }

    async fn sweep(&self, request: Request<SweepRequest>) -> Reply<SweepResponse> {
        let request = command(request)?;
        drop(self.lease.check(request.authority.as_ref()).await?);
        self.mover.spools.remove_run(&request.run_id, &request.kept).await?;
        // A ledger says where a kept stage has to go on from.
        if request.kept.is_empty() {
            self.mover.probe.forget_ledgers().await?;
        }
        Ok(Response::new(SweepResponse {}))
    }
}

async fn relay(mut watched: watch::Receiver<u64>, replies: &mpsc::Sender<Result<TakeStepResponse, Status>>) {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        if watched.changed().await.is_err() {
            return;
        }
        let progress = *watched.borrow_and_update();
        let _ = replies.try_send(Ok(TakeStepResponse { progress, event: None }));
    }
}
