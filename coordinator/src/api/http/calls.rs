//! Calls to the gRPC service on behalf of an HTTP client. The service decides what that client may do.

use std::sync::Arc;

use quorate_proto::v1::coordinator_service_server::CoordinatorService;
use quorate_proto::v1::{
    GetRunRequest, ListNodesRequest, ListNodesResponse, ListRunQueuesRequest, ListRunsRequest, QueueProgress,
};
use quorate_service::transport::Caller;
use tonic::{Request, Status};

use crate::api::grpc::Service;
use crate::report::CheckedRun;

const PAGE_SIZE: u32 = 1000;

pub struct Visitor {
    pub caller: Caller,
    pub service: Arc<Service>,
}

impl Visitor {
    pub fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.extensions_mut().insert(self.caller.clone());
        request
    }

    pub async fn nodes(&self) -> Result<ListNodesResponse, Status> {
        Ok(self.service.list_nodes(self.request(ListNodesRequest {})).await?.into_inner())
    }

    /// The latest thousand, newest first.
    pub async fn runs(&self) -> Result<Vec<CheckedRun>, Status> {
        let request = self.request(ListRunsRequest { page_size: PAGE_SIZE, page_token: String::new() });
        CheckedRun::all(self.service.list_runs(request).await?.into_inner().runs)
    }

    pub async fn run(&self, run_id: String) -> Result<(CheckedRun, Vec<QueueProgress>), Status> {
        let run = self.service.get_run(self.request(GetRunRequest { run_id })).await?.into_inner().run;
        let (run, mut queues) = (CheckedRun::required(run)?, Vec::new());
        let mut next = Some(String::new());
        while let Some(page_token) = next {
            let request = ListRunQueuesRequest { run_id: run.id.clone(), page_size: PAGE_SIZE, page_token };
            let page = self.service.list_run_queues(self.request(request)).await?.into_inner();
            queues.extend(page.queues);
            next = Some(page.next_page_token).filter(|token| !token.is_empty());
        }
        Ok((run, queues))
    }
}
