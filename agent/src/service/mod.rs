//! The agent's gRPC services.

mod agent;
mod metrics;
mod spool;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use quorate_engine::store::Store;
use quorate_proto::v1::Node;
use quorate_proto::v1::agent_service_server::{self, AgentServiceServer};
use quorate_proto::v1::spool_service_server::SpoolServiceServer;
use quorate_service::MAX_MESSAGE_BYTES;
use quorate_service::transport::{Security, standard_routes};
use tonic::{Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::lease::Lease;
use crate::mover::Mover;
use crate::snapshot::Snapshots;

const HEALTH_INTERVAL: Duration = Duration::from_secs(1);
const NODE_SETTING: &str = "node";

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct Agent {
    pub state_directory: PathBuf,
    pub store: Store,
    pub lease: Lease,
    pub mover: Arc<Mover>,
    pub security: Security,
    pub snapshots: Snapshots,
}

impl Agent {
    pub fn routes(self: &Arc<Self>) -> axum::Router {
        let (routes, reporter) = standard_routes();
        tokio::spawn(self.clone().remember_node());
        tokio::spawn(self.store.clone().keep_pruning());
        tokio::spawn(self.clone().report_health(reporter));
        routes
            .add_service(AgentServiceServer::from_arc(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(SpoolServiceServer::from_arc(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .into_axum_router()
            .route("/metrics", metrics::route(self.clone()))
    }

    pub async fn node(&self) -> Node {
        let mut node = crate::node::report(&self.mover.probe, &self.state_directory).await;
        if let Some(health) = &mut node.health {
            health.snapshot_kinds = self.snapshots.kinds();
        }
        let name = match self.mover.probe.node().await {
            Ok(name) => name,
            Err(_) => self.remembered_node().await,
        };
        Node { name, ..node }
    }

    /// An agent whose node is down still keeps spools and journals under that node's name.
    async fn remembered_node(&self) -> String {
        self.store.setting(NODE_SETTING).await.ok().flatten().unwrap_or_default()
    }

    async fn remember_node(self: Arc<Self>) {
        if let Some(name) = self.mover.probe.first_contact().await
            && let Err(error) = self.store.set(NODE_SETTING, name).await
        {
            tracing::warn!("{error}");
        }
    }

    async fn report_health(self: Arc<Self>, reporter: HealthReporter) {
        let mut status = ServingStatus::NotServing;
        loop {
            for service in ["", agent_service_server::SERVICE_NAME] {
                reporter.set_service_status(service, status).await;
            }
            tokio::time::sleep(HEALTH_INTERVAL).await;
            status = if self.node().await.ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        }
    }
}
