//! The gRPC service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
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
use super::host::{Host, Order};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
const WATCH_INTERVAL: Duration = Duration::from_millis(200);

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Service {
    pub host: Arc<dyn Host>,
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
    async fn coordinator(&self) -> Result<Arc<Coordinator>, Status> {
        self.host.coordinator().await.map_err(status)
    }

    async fn find(&self, id: &str) -> Result<Arc<RunLog>, Status> {
        self.coordinator().await?.find(id).await.map_err(status)
    }

    fn views(&self, logs: &[Arc<RunLog>]) -> Vec<Run> {
        logs.iter().map(|log| self.host.view(log).0).collect()
    }

    async fn obey(&self, order: Order) -> Result<Vec<Run>, Status> {
        Ok(self.views(&self.host.clone().obey(order).await.map_err(status)?))
    }

    async fn command(&self, run: String, verb: Verb, command: Command) -> Result<Option<Run>, Status> {
        Ok(self.obey(Order::Command { run, command: Command { verb: verb.into(), ..command } }).await?.pop())
    }
}

#[tonic::async_trait]
impl CoordinatorService for Service {
    type WatchRunStream = BoxStream<'static, Result<WatchRunResponse, Status>>;

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        reading(request)?;
        Ok(Response::new(ListNodesResponse { nodes: self.coordinator().await?.nodes().await.map_err(status)? }))
    }

    async fn check(&self, request: Request<CheckRequest>) -> Reply<CheckResponse> {
        let CheckRequest { selection, options } = reading(request)?;
        let (selection, options) = (selection.unwrap_or_default(), self.host.complete(options.unwrap_or_default()));
        let proposals = self.coordinator().await?.check(&selection, &options).await.map_err(status)?;
        Ok(Response::new(CheckResponse {
            plans: proposals.into_iter().map(|proposal| proposal.planned.plan).collect(),
        }))
    }

    async fn start_run(&self, request: Request<StartRunRequest>) -> Reply<StartRunResponse> {
        let (mut request, actor) = operating(request)?;
        request.options = Some(self.host.complete(request.options.unwrap_or_default()));
        Ok(Response::new(StartRunResponse { runs: self.obey(Order::Start { request, actor }).await? }))
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> Reply<GetRunResponse> {
        let log = self.find(&reading(request)?.run_id).await?;
        Ok(Response::new(GetRunResponse { run: Some(self.host.view(&log).0) }))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let request = reading(request)?;
        let newest_first = self.coordinator().await?.runs().into_iter().rev().collect();
        let (logs, next_page_token) = page(newest_first, |log| &log.id, request.page_size, &request.page_token)?;
        Ok(Response::new(ListRunsResponse { runs: self.views(&logs), next_page_token }))
    }

    async fn list_run_queues(&self, request: Request<ListRunQueuesRequest>) -> Reply<ListRunQueuesResponse> {
        let request = reading(request)?;
        let queues = self.find(&request.run_id).await?.view().1;
        let (queues, next_page_token) = page(queues, |queue| &queue.name, request.page_size, &request.page_token)?;
        Ok(Response::new(ListRunQueuesResponse { queues, next_page_token }))
    }

    async fn watch_run(&self, request: Request<WatchRunRequest>) -> Reply<Self::WatchRunStream> {
        Ok(Response::new(watch(self.clone(), self.find(&reading(request)?.run_id).await?)))
    }

    async fn interrupt_run(&self, request: Request<InterruptRunRequest>) -> Reply<InterruptRunResponse> {
        let (request, actor) = operating(request)?;
        let run = self.command(request.run_id, Verb::Interrupt, Command { actor, ..Command::default() }).await?;
        Ok(Response::new(InterruptRunResponse { run }))
    }

    async fn resume_run(&self, request: Request<ResumeRunRequest>) -> Reply<ResumeRunResponse> {
        let (ResumeRunRequest { run_id, without_nodes, discard_stages, accept }, actor) = operating(request)?;
        let command = Command { actor, without_nodes, discard_stages, accept, ..Command::default() };
        let run = self.command(run_id, Verb::Resume, command).await?;
        Ok(Response::new(ResumeRunResponse { run }))
    }

    async fn rollback_run(&self, request: Request<RollbackRunRequest>) -> Reply<RollbackRunResponse> {
        let (request, actor) = operating(request)?;
        let run = self
            .command(request.run_id, Verb::Rollback, Command { actor, accept: request.accept, ..Command::default() })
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
fn watch(service: Service, log: Arc<RunLog>) -> BoxStream<'static, Result<WatchRunResponse, Status>> {
    type Sent = Option<HashMap<String, QueueProgress>>;
    let updates =
        stream::try_unfold(Some((service, log, None)), |watching: Option<(Service, Arc<RunLog>, Sent)>| async {
            let Some((service, mut log, sent)) = watching else { return Ok::<_, Status>(None) };
            if sent.is_some() && tokio::time::timeout(WATCH_INTERVAL, log.until_stopped()).await.is_err() {
                // The host may have read the run anew.
                log = service.find(&log.id).await?;
            }
            let mut sent = sent.unwrap_or_default();
            let (run, mut changed) = service.host.view(&log);
            changed.retain(|queue| sent.get(&queue.name) != Some(queue));
            sent.extend(changed.iter().map(|queue| (queue.name.clone(), queue.clone())));
            let pages = changed.chunks(MAX_PAGE).chain(changed.is_empty().then_some(&[][..]));
            let replies: Vec<_> =
                pages.map(|page| Ok(WatchRunResponse { run: Some(run.clone()), queues: page.into() })).collect();
            Ok(Some((stream::iter(replies), (!run.has_stopped()).then_some((service, log, Some(sent))))))
        });
    updates.try_flatten().boxed()
}
