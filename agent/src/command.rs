//! The agent's command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use quorate_engine::broker::Broker;
use quorate_engine::clock;
use quorate_engine::executor::{Local, Tools};
use quorate_engine::rescue::{self, Rescue};
use quorate_engine::stage::DiskSpools;
use quorate_engine::store::{Store, keep_pruning};
use quorate_service::logging::{Logging, shutdown_signal};
use quorate_service::settings::BrokerLogin;
use quorate_service::transport::{Security, SecurityArgs};

use crate::broker::{BrokerArgs, Company};
use crate::machine::ThisMachine;
use crate::peers::OtherAgents;
use crate::service::Agent;
use crate::snapshot::{SnapshotArgs, Snapshots};

const NODE_POLL: Duration = Duration::from_millis(100);

/// Reports on one RabbitMQ node, and copies the queues that it leads. Run it as the broker's user
#[derive(Parser)]
#[command(name = "quorate-agent", version)]
pub struct Arguments {
    #[command(subcommand)]
    last_resort: Option<LastResort>,
    /// The address to serve gRPC on
    #[arg(long, default_value = "127.0.0.1:7301", value_name = "ADDRESS")]
    listen: SocketAddr,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    login: BrokerLogin,
    #[command(flatten)]
    logging: Logging,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    snapshots: SnapshotArgs,
}

#[derive(Args)]
struct NodeArgs {
    /// Where to keep journals and spools. It should survive a reboot
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    broker: BrokerArgs,
}

/// For when no coordinator can be had. Stop the agent first
#[derive(Subcommand)]
enum LastResort {
    /// Show the run that this agent remembers
    Show,
    /// Finish one queue's move from this agent's spool
    Refill {
        /// The queue's name
        #[arg(long, value_name = "NAME")]
        queue: String,
    },
    /// Lift the fence and end the run
    Reopen {
        /// Do so although this agent does not know every queue to be whole
        #[arg(long)]
        force: bool,
    },
}

/// What is in the state directory.
struct State {
    directory: PathBuf,
    store: Arc<Store>,
    spools: Arc<DiskSpools>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    arguments.logging.init();
    let directory = arguments.node.state_dir.clone().context("no state directory is set: give --state-dir")?;
    let store = Arc::new(Store::open(&directory)?);
    let spools = Arc::new(DiskSpools::open(&directory).context("cannot create the spool directory")?);
    let state = State { directory, store, spools };
    let Some(command) = &arguments.last_resort else { return serve(&arguments, &state).await };

    let log = rescue::remembered_run(state.store.clone(), clock::now).await?;
    let executor = async || state.executor(broker(&arguments, Company::Alone)?, None, Snapshots::default()).await;
    let report = match command {
        LastResort::Show => log.read(|run| rescue::show(run, &*state.spools)),
        LastResort::Refill { queue } => rescue::refill(&Rescue::begin(&log, &executor().await?).await, queue).await?,
        LastResort::Reopen { force } => rescue::reopen(&Rescue::begin(&log, &executor().await?).await, *force).await?,
    };
    println!("{report}");
    Ok(())
}

fn broker(arguments: &Arguments, company: Company) -> Result<Arc<dyn Broker>> {
    Ok(arguments.node.broker.start(arguments.login.load()?, company))
}

impl State {
    async fn executor(
        &self,
        broker: Arc<dyn Broker>,
        security: Option<Security>,
        snapshots: Snapshots,
    ) -> Result<Local> {
        let tools = Tools {
            broker,
            spools: self.spools.clone(),
            peers: Arc::new(OtherAgents::new(security)),
            clock: clock::now,
        };
        let machine = Arc::new(ThisMachine { state_directory: self.directory.clone(), snapshots });
        Ok(Local::open(tools, self.store.clone(), machine).await?)
    }
}

async fn serve(arguments: &Arguments, state: &State) -> Result<()> {
    let shutdown = shutdown_signal();
    let broker = broker(arguments, Company::OtherAgents)?;
    let (security, snapshots) = (arguments.security.load()?, arguments.snapshots.load()?);
    let executor = Arc::new(state.executor(broker, Some(security.clone()), snapshots).await?);
    let listener = security.bind(arguments.listen).await?;
    tracing::info!(address = %listener.local_addr(), "listening");
    tokio::spawn(remember_node(executor.clone()));
    tokio::spawn(keep_pruning(state.store.clone()));
    listener.serve(Arc::new(Agent { executor, store: state.store.clone() }).routes(), shutdown).await;
    Ok(())
}

async fn remember_node(executor: Arc<Local>) {
    let name = loop {
        match executor.tools().broker.node().await {
            Ok(name) => break name,
            Err(_) => tokio::time::sleep(NODE_POLL).await,
        }
    };
    if let Err(fault) = executor.remember_node(name).await {
        tracing::warn!("{fault}");
    }
}
