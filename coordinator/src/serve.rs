//! `quorate serve`: the coordinator's settings, and putting it together.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use quorate_broker_amqp::{Management, Trust};
use quorate_core::planner::Thresholds;
use quorate_engine::clock;
use quorate_engine::cluster::Cluster;
use quorate_engine::coordinator::{Coordinator, Settings, supervise};
use quorate_engine::store::Store;
use quorate_proto::v1::coordinator_service_server::CoordinatorServiceServer;
use quorate_service::logging::{Logging, shutdown_signal};
use quorate_service::settings::BrokerLogin;
use quorate_service::transport::{SecurityArgs, standard_routes};

use crate::api::grpc::Service;
use crate::api::http;
use crate::remote;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address to serve gRPC and HTTP on
    #[arg(long, default_value = "127.0.0.1:7300", value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Where to keep the journal
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// RabbitMQ's management API, with its path prefix if it has one
    #[arg(long, default_value = "http://127.0.0.1:15672", value_name = "URL")]
    management_url: String,
    /// The CA that signs the management API's certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    management_ca_cert_file: Option<PathBuf>,
    /// An agent's address. Give one for each node
    #[arg(long, required = true, value_delimiter = ',', value_name = "URL")]
    agent: Vec<String>,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    login: BrokerLogin,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    security: SecurityArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// Backlogs up to this size, counting 1 KiB a message, are read in place. Larger ones are consumed
    #[arg(long, default_value_t = ByteSize(Thresholds::default().browse_limit), value_name = "SIZE")]
    browse_limit: ByteSize,
    /// A backlog that is consumed has at most a quarter of this unacknowledged
    #[arg(long, default_value_t = ByteSize(Thresholds::default().memory_budget), value_name = "SIZE")]
    memory_budget: ByteSize,
    /// Block when a node leads more than this many times the average share of a host's mirrored queues [default: only
    /// warn, above 1.6]
    #[arg(long, value_name = "RATIO")]
    max_leader_skew: Option<f64>,
    /// Judge the balance of leaders from this many queues up
    #[arg(long, default_value_t = Thresholds::default().min_queues_for_balance, value_name = "COUNT")]
    min_queues_for_balance: usize,
    /// Block when a node uses more than this much of its memory watermark
    #[arg(long, default_value_t = Thresholds::default().max_memory_percent, value_name = "PERCENT")]
    max_memory_percent: f64,
    /// Disk space that each node must have beyond what the run needs
    #[arg(long, default_value_t = ByteSize(Thresholds::default().disk_headroom), value_name = "SIZE")]
    disk_headroom: ByteSize,
    /// How long agents wait for a silent coordinator before they accept another
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    lease: Duration,
    /// How long a run may make no progress before it puts back what it can and stops
    #[arg(long, default_value = "15m", value_parser = humantime::parse_duration, value_name = "DURATION")]
    stall_deadline: Duration,
}

impl Limits {
    fn settings(&self) -> anyhow::Result<Settings> {
        let sensible = Duration::from_secs(1)..=Duration::from_secs(365 * 24 * 3600);
        ensure!(self.max_leader_skew.is_none_or(|skew| skew >= 1.0), "--max-leader-skew must be at least 1");
        ensure!(self.max_memory_percent >= 0.0, "--max-memory-percent must be at least 0");
        ensure!(sensible.contains(&self.lease), "--lease must be between a second and a year");
        ensure!(sensible.contains(&self.stall_deadline), "--stall-deadline must be between a second and a year");
        let thresholds = Thresholds {
            browse_limit: self.browse_limit.0,
            memory_budget: self.memory_budget.0,
            max_leader_skew: self.max_leader_skew,
            min_queues_for_balance: self.min_queues_for_balance,
            max_memory_percent: self.max_memory_percent,
            disk_headroom: self.disk_headroom.0,
            admitted: false,
        };
        Ok(Settings { thresholds, lease: self.lease, stall_deadline: self.stall_deadline, clock: clock::now })
    }
}

/// Serves until SIGTERM or SIGINT. A run that is under way goes on at the next start.
pub async fn run(args: ServeArgs) -> anyhow::Result<()> {
    args.logging.init();
    let shutdown = shutdown_signal();
    let (settings, security) = (args.limits.settings()?, args.security.load()?);
    let trust = Trust { ca_file: args.management_ca_cert_file, ..Trust::default() };
    let management = Management::new("--management-url", &args.management_url, trust, args.login.load()?)?;
    let cluster = Cluster { directory: management.clone(), agents: remote::connect(&args.agent, &security)? };
    let store = Arc::new(Store::open(&args.state_dir)?);
    let listener = security.bind(args.listen).await?;
    let coordinator = Coordinator::open(cluster, store, settings).await?;
    tokio::spawn(supervise(coordinator.clone()));
    let service = Service { coordinator, management };

    let (routes, health) = standard_routes();
    health.set_serving::<CoordinatorServiceServer<Service>>().await;
    let routes = routes.add_service(CoordinatorServiceServer::new(service.clone()));
    let router = routes.into_axum_router().merge(http::routes(service));
    tracing::info!(address = %listener.local_addr(), "listening");
    listener.serve(router, shutdown).await;
    Ok(())
}
