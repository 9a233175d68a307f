//! Accepts runs and commands, and sees to it that one run at a time is driven.

mod check;
mod commands;
mod registry;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use quorate_core::Refusal;
use quorate_core::planner::Thresholds;
use quorate_proto::v1::Authority;
use tokio::sync::{Mutex, Notify};

use self::registry::Registry;
pub use self::supervisor::supervise;
use crate::clock::Clock;
use crate::cluster::{Cluster, Lease};
use crate::store::{Journals, StoreError};

/// Names the coordinator to its runs. Where it is not set, a random name is stored.
pub const ID_SETTING: &str = "coordinator";

#[derive(Clone)]
pub struct Settings {
    pub thresholds: Thresholds,
    /// How long the agents wait for a silent coordinator before they accept another.
    pub lease: Duration,
    /// How long a run may make no progress before it gives up.
    pub stall_deadline: Duration,
    pub clock: Clock,
}

/// Its runs go on only while it is supervised.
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
    pub async fn open(cluster: Cluster, store: Arc<dyn Journals>, settings: Settings) -> Result<Arc<Self>, StoreError> {
        let id = store.setting(ID_SETTING).await?.unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()));
        store.set(ID_SETTING, id.clone()).await?;
        let runs = Registry::load(store, settings.clock).await?;
        Ok(Arc::new(Self { cluster, settings, id, runs, gate: Mutex::default(), wake: Notify::new() }))
    }

    async fn take_lease(&self, needed: usize) -> Result<Lease, Refusal> {
        let epoch = self.runs.all().iter().map(|log| log.head().0).max().unwrap_or(0);
        let known = Authority { coordinator: self.id.clone(), epoch };
        Lease::take(&self.cluster.agents, known, self.settings.lease, needed).await
    }
}
