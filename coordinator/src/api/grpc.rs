//! The gRPC service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use quorate_broker_amqp::Management;
use quorate_core::Reason;
use quorate_core::model::RunRules;
use quorate_engine::RunLog;
use quorate_engine::coordinator::Coordinator;
use quorate_proto::v1::coordinator_service_server::CoordinatorService;
use quorate_proto::v1::*;
use quorate_service::transport::{Need, authorize};
use tonic::{Request, Response, Status};

use super::error::status;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service {
    pub coordinator: Arc<Coordinator>,
    pub management: Arc<Management>,
}

fn reading<T>(request: Request<T>) -> Result<T, Status> {
    authorize(&request, Need::Read).map(|_| request.into_inner())
}

/// With the caller's name.
fn operating<T>(request: Request<T>) -> Result<(T, String), Status> {
    authorize(&request, Need::Operate).map(|caller| (request.into_inner(), caller.name))
}

impl Service {
    pub async fn find(&self, id: &str) -> Result<Arc<RunLog>, Status> {
        self.coordinator.find(id).await.map_err(status)
    }

    async fn command(&self, id: &str, verb: Verb, command: Command) -> Result<Option<Run>, Status> {
        Ok(Some(self.coordinator.command(id, Command { verb: verb.into(), ..command }).await.map_err(status)?.view().0))
    }
}

#[tonic::async_trait]
impl CoordinatorService for Service {
    type WatchRunStream = BoxStream<'static, Result<WatchRunResponse, Status>>;

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        reading(request)?;
        Ok(Response::new(ListNodesResponse { nodes: self.coordinator.nodes().await.map_err(status)? }))
    }

    async fn check(&self, request: Request<CheckRequest>) -> Reply<CheckResponse> {
        let CheckRequest { selection, options } = reading(request)?;
        let proposals = self
            .coordinator
            .check(&selection.unwrap_or_default(), &options.unwrap_or_default())
            .await
            .map_err(status)?;
        Ok(Response::new(CheckResponse {
            plans: proposals.into_iter().map(|proposal| proposal.planned.plan).collect(),
        }))
    }

    async fn start_run(&self, request: Request<StartRunRequest>) -> Reply<StartRunResponse> {
        let (request, actor) = operating(request)?;
        let runs =
            self.coordinator.start(request, &actor).await.map_err(status)?.iter().map(|log| log.view().0).collect();
        Ok(Response::new(StartRunResponse { runs }))
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> Reply<GetRunResponse> {
        Ok(Response::new(GetRunResponse { run: Some(self.find(&reading(request)?.run_id).await?.view().0) }))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let request = reading(request)?;
        let newest_first = self.coordinator.runs().into_iter().rev().collect();
        let (logs, next_page_token) = page(newest_first, |log| &log.id, request.page_size, &request.page_token)?;
        Ok(Response::new(ListRunsResponse { runs: logs.iter().map(|log| log.view().0).collect(), next_page_token }))
    }

    async fn list_run_queues(&self, request: Request<ListRunQueuesRequest>) -> Reply<ListRunQueuesResponse> {
        let request = reading(request)?;
        let queues = self.find(&request.run_id).await?.view().1;
        let (queues, next_page_token) = page(queues, |queue| &queue.name, request.page_size, &request.page_token)?;
        Ok(Response::new(ListRunQueuesResponse { queues, next_page_token }))
    }

    async fn watch_run(&self, request: Request<WatchRunRequest>) -> Reply<Self::WatchRunStream> {
        Ok(Response::new(watch(self.find(&reading(request)?.run_id).await?).map(Ok).boxed()))
    }

    async fn interrupt_run(&self, request: Request<InterruptRunRequest>) -> Reply<InterruptRunResponse> {
        let (request, actor) = operating(request)?;
        let run = self.command(&request.run_id, Verb::Interrupt, Command { actor, ..Command::default() }).await?;
        Ok(Response::new(InterruptRunResponse { run }))
    }

    async fn resume_run(&self, request: Request<ResumeRunRequest>) -> Reply<ResumeRunResponse> {
        let (ResumeRunRequest { run_id, without_nodes, discard_stages, accept }, actor) = operating(request)?;
        let command = Command { actor, without_nodes, discard_stages, accept, ..Command::default() };
        let run = self.command(&run_id, Verb::Resume, command).await?;
        Ok(Response::new(ResumeRunResponse { run }))
    }

    async fn rollback_run(&self, request: Request<RollbackRunRequest>) -> Reply<RollbackRunResponse> {
        let (request, actor) = operating(request)?;
        let run = self
            .command(&request.run_id, Verb::Rollback, Command { actor, accept: request.accept, ..Command::default() })
            .await?;
        Ok(Response::new(RollbackRunResponse { run }))
    }
}

/// A token is the key of the page's first item, so items that are added meanwhile shift nothing.
fn page<T>(mut items: Vec<T>, key: impl Fn(&T) -> &String, size: u32, token: &str) -> Result<(Vec<T>, String), Status> {
    let size = if size == 0 { DEFAULT_PAGE } else { MAX_PAGE.min(size as usize) };
    if !token.is_empty() {
        let start = items.iter().position(|item| key(item) == token);
        let stale = || Reason::InvalidArgument.because("page_token is not from this list: start again without one");
        items.drain(..start.ok_or_else(stale).map_err(status)?);
    }
    let next = items.get(size).map(|item| key(item).clone()).unwrap_or_default();
    items.truncate(size);
    Ok((items, next))
}

/// The run and all of its queues, then what changes, until it stops.
pub fn watch(log: Arc<RunLog>) -> BoxStream<'static, WatchRunResponse> {
    let updates = stream::unfold(Some((log, None)), |watching| async {
        let (log, sent): (Arc<RunLog>, Option<HashMap<String, QueueProgress>>) = watching?;
        if sent.is_some() {
            let _ = tokio::time::timeout(WATCH_INTERVAL, log.until_stopped()).await;
        }
        let mut sent = sent.unwrap_or_default();
        let (run, mut changed) = log.view();
        changed.retain(|queue| sent.get(&queue.name) != Some(queue));
        sent.extend(changed.iter().map(|queue| (queue.name.clone(), queue.clone())));
        let pages = changed.chunks(MAX_PAGE).chain(changed.is_empty().then_some(&[][..]));
        let replies: Vec<_> =
            pages.map(|page| WatchRunResponse { run: Some(run.clone()), queues: page.into() }).collect();
        Some((stream::iter(replies), (!run.has_stopped()).then_some((log, Some(sent)))))
    });
    updates.flatten().boxed()
}
