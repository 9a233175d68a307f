//! Runs: accepting them, journalling them and driving them to their end.

mod audit;
mod check;
mod commands;
mod driver;
mod lease;
mod log;
mod moves;
mod pass;
mod planning;
mod registry;
mod snapshots;
mod steps;
mod storing;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use quorate_core::planner::Thresholds;
use quorate_engine::store::Store;
use tokio::sync::{Mutex, Notify};

use self::lease::Lease;
pub use self::log::RunLog;
use self::registry::Registry;
use crate::cluster::Cluster;

const ID_SETTING: &str = "coordinator";

pub struct Settings {
    pub thresholds: Thresholds,
    /// How long the agents wait for a silent coordinator before they accept another.
    pub lease: Duration,
    /// How long a run may make no progress before it gives up.
    pub stall_deadline: Duration,
}

pub struct Coordinator {
    pub cluster: Cluster,
    settings: Settings,
    /// Stays with the state directory, so that a restart takes its lease back at once.
    id: String,
    runs: Registry,
    /// Held while a run is accepted, commanded or stopped. It passes a new run's lease on to the supervisor.
    gate: Mutex<Option<Lease>>,
    wake: Notify,
}

impl Coordinator {
    /// Loads the journals, and goes on with any run that is unfinished.
    pub async fn open(cluster: Cluster, store: Store, settings: Settings) -> anyhow::Result<Arc<Self>> {
        let id = store.setting(ID_SETTING).await?.unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()));
        store.set(ID_SETTING, id.clone()).await?;
        let runs = Registry::load(store).await?;
        let coordinator = Arc::new(Self { cluster, settings, id, runs, gate: Mutex::default(), wake: Notify::new() });
        tokio::spawn(coordinator.clone().supervise());
        Ok(coordinator)
    }
}
