//! What the coordinator asks of an agent: its executor, over gRPC.

use std::time::Duration;

use futures::StreamExt;
use quorate_core::Fault;
use quorate_core::task::Task;
use quorate_engine::executor::{Executor, SnapshotOrder};
use quorate_proto::v1::agent_service_server::AgentService;
use quorate_proto::v1::*;
use quorate_service::transport::faults::status;
use quorate_service::transport::{Need, authorize};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use tracing::Instrument;

use super::{Agent, Replies, Reply, reply, required};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

fn command<T>(request: Request<T>) -> Result<T, Status> {
    authorize(&request, Need::Command).map(|_| request.into_inner())
}

fn leased(authority: Option<Authority>) -> Result<Authority, Status> {
    authority.ok_or_else(|| status(Fault::NotLeased))
}

#[tonic::async_trait]
impl AgentService for Agent {
    type TakeStepStream = Replies<TakeStepResponse>;

    async fn report(&self, request: Request<ReportRequest>) -> Reply<ReportResponse> {
        authorize(&request, Need::Read)?;
        let node = Some(self.executor.node().await);
        Ok(Response::new(ReportResponse { node, release: quorate_service::RELEASE.into() }))
    }

    async fn take_inventory(&self, request: Request<TakeInventoryRequest>) -> Reply<TakeInventoryResponse> {
        let TakeInventoryRequest { vhost, other_vhosts } = command(request)?;
        reply(self.executor.inventory(&vhost, other_vhosts).await, |it| TakeInventoryResponse { inventory: Some(it) })
    }

    async fn find_backlogs(&self, request: Request<FindBacklogsRequest>) -> Reply<FindBacklogsResponse> {
        let FindBacklogsRequest { vhost, queues } = command(request)?;
        reply(self.executor.find_backlogs(&vhost, &queues).await, |queues| FindBacklogsResponse { queues })
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Reply<LeaseResponse> {
        reply(self.executor.lease(command(request)?).await, |granted| LeaseResponse { granted })
    }

    async fn list_journals(&self, request: Request<ListJournalsRequest>) -> Reply<ListJournalsResponse> {
        command(request)?;
        reply(self.executor.list_journals().await, |journals| journals)
    }

    async fn read_journal(&self, request: Request<ReadJournalRequest>) -> Reply<ReadJournalResponse> {
        reply(self.executor.read_journal(&command(request)?.run_id).await, |entries| ReadJournalResponse { entries })
    }

    async fn write_journal(&self, request: Request<WriteJournalRequest>) -> Reply<WriteJournalResponse> {
        let WriteJournalRequest { authority, run_id, position, entries } = command(request)?;
        reply(self.executor.write_journal(&leased(authority)?, &run_id, position, entries).await, |()| {
            WriteJournalResponse {}
        })
    }

    async fn change_fence(&self, request: Request<ChangeFenceRequest>) -> Reply<ChangeFenceResponse> {
        let ChangeFenceRequest { authority, change } = command(request)?;
        let (authority, change) = (leased(authority)?, required(change, "change")?);
        reply(self.executor.change_fence(&authority, &change).await, |()| ChangeFenceResponse {})
    }

    async fn take_step(&self, request: Request<TakeStepRequest>) -> Reply<Self::TakeStepStream> {
        let TakeStepRequest { authority, task } = command(request)?;
        let (authority, task) = (leased(authority)?, Task::try_from(required(task, "task")?).map_err(status)?);
        let span =
            tracing::info_span!("step", run = task.key.split('.').next(), queue = task.plan.queue, step = ?task.step);
        let (replies, receiver) = mpsc::channel(4);
        let executor = self.executor.clone();
        let step = async move {
            let (progress, watched) = watch::channel(0);
            let outcome = tokio::select! {
                outcome = executor.take_step(&authority, &task, &progress) => outcome,
                () = relay(watched, &replies) => return,
                () = replies.closed() => return,
            };
            let progress = *progress.borrow();
            if let Err(fault) = &outcome {
                tracing::warn!("{fault}");
                let _ = replies.send(Ok(TakeStepResponse { progress, event: None })).await;
            }
            let event = |kind| Some(MoveEvent { queue: task.plan.queue, kind: Some(kind) });
            let _ = replies
                .send(outcome.map(|kind| TakeStepResponse { progress, event: event(kind) }).map_err(status))
                .await;
        };
        tokio::spawn(step.instrument(span));
        Ok(Response::new(ReceiverStream::new(receiver).boxed()))
    }

    async fn audit_queues(&self, request: Request<AuditQueuesRequest>) -> Reply<AuditQueuesResponse> {
        let AuditQueuesRequest { authority, tasks, impatient } = command(request)?;
        let tasks = tasks.into_iter().map(Task::try_from).collect::<Result<Vec<_>, _>>().map_err(status)?;
        reply(self.executor.audit(&leased(authority)?, &tasks, impatient).await, |events| AuditQueuesResponse {
            events,
        })
    }

    async fn manage_snapshots(&self, request: Request<ManageSnapshotsRequest>) -> Reply<ManageSnapshotsResponse> {
        let request = command(request)?;
        let (kind, ManageSnapshotsRequest { authority, take, delete, .. }) = (request.kind(), request);
        let ids = match (take.is_empty(), delete.is_empty()) {
            (true, true) => self.executor.snapshots(kind, SnapshotOrder::ListUnfinished).await,
            (true, false) => self.executor.snapshots(kind, SnapshotOrder::Delete(&leased(authority)?, &delete)).await,
            (false, _) => self.executor.snapshots(kind, SnapshotOrder::Take(&leased(authority)?, &take)).await,
        };
        reply(ids, |ids| ManageSnapshotsResponse { ids })
    }

    async fn sweep(&self, request: Request<SweepRequest>) -> Reply<SweepResponse> {
        let SweepRequest { authority, run_id, kept } = command(request)?;
        reply(self.executor.sweep(&leased(authority)?, &run_id, &kept).await, |()| SweepResponse {})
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
