//! The agent's gRPC services.

mod agent;
mod metrics;
mod spool;

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use quorate_core::Fault;
use quorate_engine::executor::Local;
use quorate_engine::store::Journals;
use quorate_proto::v1::agent_service_server::{self, AgentServiceServer};
use quorate_proto::v1::spool_service_server::SpoolServiceServer;
use quorate_service::MAX_MESSAGE_BYTES;
use quorate_service::transport::{faults, standard_routes};
use tonic::{Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn reply<T, R>(outcome: Result<T, Fault>, wrap: impl FnOnce(T) -> R) -> Reply<R> {
    outcome.map(wrap).map(Response::new).map_err(faults::status)
}

fn required<T>(field: Option<T>, name: &str) -> Result<T, Status> {
    field.ok_or_else(|| Status::invalid_argument(format!("the request has no {name}")))
}

pub struct Agent {
    pub executor: Arc<Local>,
    pub store: Arc<dyn Journals>,
}

impl Agent {
    pub fn routes(self: &Arc<Self>) -> axum::Router {
        let (routes, reporter) = standard_routes();
        tokio::spawn(self.clone().report_health(reporter));
        routes
            .add_service(AgentServiceServer::from_arc(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(SpoolServiceServer::from_arc(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .into_axum_router()
            .route("/metrics", metrics::route(self.clone()))
    }

    async fn report_health(self: Arc<Self>, reporter: HealthReporter) {
        let mut status = ServingStatus::NotServing;
        loop {
            for service in ["", agent_service_server::SERVICE_NAME] {
                reporter.set_service_status(service, status).await;
            }
            tokio::time::sleep(HEALTH_INTERVAL).await;
            status = if self.executor.node().await.ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        }
    }
}
