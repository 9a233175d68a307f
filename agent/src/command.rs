//! The agent's command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use quorate_engine::store::Store;
use quorate_service::logging::{Logging, shutdown_signal};
use quorate_service::settings::BrokerLogin;
use quorate_service::transport::SecurityArgs;

use crate::lease::Lease;
use crate::mover::Mover;
use crate::node::Probe;
use crate::rescue::Rescue;
use crate::service::Agent;
use crate::snapshot::SnapshotArgs;
use crate::stage::Spools;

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
    /// The broker's command-line tool
    #[arg(long, global = true, default_value = "rabbitmqctl", value_name = "FILE")]
    rabbitmqctl: PathBuf,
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

pub async fn run(arguments: Arguments) -> Result<()> {
    arguments.logging.init();
    let state_directory = arguments.node.state_dir.clone().context("no state directory is set: give --state-dir")?;
    let store = Store::open(&state_directory)?;
    let spools = Spools::open(&state_directory).context("cannot create the spool directory")?;
    let mover = || -> Result<Mover> {
        Ok(Mover::new(Probe::start(arguments.node.rabbitmqctl.clone(), arguments.login.load()?), spools.clone()))
    };
    let report = match &arguments.last_resort {
        None => return serve(&arguments, state_directory, store, mover()?).await,
        Some(LastResort::Show) => Rescue::open(store).await?.show(&spools),
        Some(LastResort::Refill { queue }) => Rescue::open(store).await?.refill(queue, &mover()?).await?,
        Some(LastResort::Reopen { force }) => Rescue::open(store).await?.reopen(&mover()?, *force).await?,
    };
    println!("{report}");
    Ok(())
}

async fn serve(arguments: &Arguments, state_directory: PathBuf, store: Store, mover: Mover) -> Result<()> {
    let shutdown = shutdown_signal();
    let (security, snapshots) = (arguments.security.load()?, arguments.snapshots.load()?);
    let lease = Lease::load(store.clone()).await?;
    mover.peers.learn(&lease.terms().await.peers, &security)?;
    let listener = security.bind(arguments.listen).await?;
    tracing::info!(address = %listener.local_addr(), "listening");
    let agent = Arc::new(Agent { state_directory, store, lease, mover: Arc::new(mover), security, snapshots });
    listener.serve(agent.routes(), shutdown).await;
    Ok(())
}
