//! `quorate serve`: the coordinator's settings, and putting it together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use quorate_broker_amqp::{Management, Trust};
use quorate_engine::cluster::Cluster;
use quorate_engine::coordinator::{Coordinator, supervise};
use quorate_engine::store::Store;
use quorate_proto::v1::coordinator_service_server::CoordinatorServiceServer;
use quorate_service::logging::{Logging, shutdown_signal};
use quorate_service::settings::BrokerLogin;
use quorate_service::transport::{Listener, SecurityArgs, standard_routes};

use crate::agentless::{Agentless, BrokerArgs};
use crate::api::grpc::Service;
use crate::api::host::WithAgents;
use crate::api::http;
use crate::limits::Limits;
use crate::remote;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address to serve gRPC and HTTP on
    #[arg(long, default_value = "127.0.0.1:7300", value_name = "ADDRESS")]
    listen: SocketAddr,
    #[command(flatten)]
    broker: BrokerArgs,
    /// With agents: RabbitMQ's management API, with its path prefix if it has one
    #[arg(long, default_value = "http://127.0.0.1:15672", value_name = "URL")]
    management_url: String,
    /// The CA that signs the management API's certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    management_ca_cert_file: Option<PathBuf>,
    /// An agent's address. Give one for each node
    #[arg(long, value_delimiter = ',', value_name = "URL")]
    agent: Vec<String>,
    /// How long agents wait for a silent coordinator before they accept another
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    lease: Duration,
    #[command(flatten)]
    login: BrokerLogin,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    limits: Limits,
}

impl ServeArgs {
    /// What is wrong with the choice between agents and none.
    pub fn misuse(&self) -> Option<&'static str> {
        match (&self.broker.broker, self.agent.is_empty()) {
            (Some(_), false) => Some("both --broker and --agent are set: give only one"),
            (None, true) => Some("give --agent for each node, or --broker to work with no agents"),
            (None, false) if self.broker.state_dir.is_none() => Some("give --state-dir, to keep the journal in"),
            _ => None,
        }
    }

    async fn with_agents(&self) -> anyhow::Result<(Service, Listener)> {
        let (settings, security) = (self.limits.settings(self.lease)?, self.security.load()?);
        let trust = Trust { ca_file: self.management_ca_cert_file.clone(), ..Trust::default() };
        let management = Management::new("--management-url", &self.management_url, trust, self.login.load()?)?;
        let cluster = Cluster { directory: management.clone(), agents: remote::connect(&self.agent, &security)? };
        let store = Arc::new(Store::open(self.broker.state_dir.as_ref().context("no state directory is set")?)?);
        let listener = security.bind(self.listen).await?;
        let coordinator = Coordinator::open(cluster, store, settings).await?;
        tokio::spawn(supervise(coordinator.clone()));
        Ok((Service { host: Arc::new(WithAgents(coordinator)), management }, listener))
    }

    async fn agentless(&self, url: &str) -> anyhow::Result<(Service, Listener)> {
        let trust = match &self.management_ca_cert_file {
            Some(file) => Trust { ca_file: Some(file.clone()), ..Trust::default() },
            None => BrokerArgs::trust(&self.security),
        };
        let management = Management::new("--broker", url, trust, self.login.load()?)?;
        let agentless = Agentless::new(management.clone(), &self.broker, self.limits.settings(self.lease)?)?;
        let listener = self.security.load()?.bind_for_logins(self.listen).await?;
        tokio::spawn(agentless.clone().adopt_runs());
        Ok((Service { host: Arc::new(agentless), management }, listener))
    }
}

/// Serves until SIGTERM or SIGINT. A run that is under way goes on at the next start.
pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    args.logging.init();
    let shutdown = shutdown_signal();
    let (service, listener) = match &args.broker.broker {
        Some(url) => args.agentless(url).await?,
        None => args.with_agents().await?,
    };

    let (routes, health) = standard_routes();
    health.set_serving::<CoordinatorServiceServer<Service>>().await;
    let routes = routes.add_service(CoordinatorServiceServer::new(service.clone()));
    let router = routes.into_axum_router().merge(http::routes(service));
    tracing::info!(address = %listener.local_addr(), "listening");
    listener.serve(router, shutdown).await;
    Ok(())
}
