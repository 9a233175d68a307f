//! Puts the engine together in one process.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use quorate_broker_amqp::{Adapter, BrokerJournals, Management};
use quorate_core::{Fault, Reason, Refusal, Result};
use quorate_engine::cluster::Cluster;
use quorate_engine::coordinator::{Coordinator, ID_SETTING, Settings};
use quorate_engine::executor::{Executor, Local, Machine, Tools};
use quorate_engine::stage::measure_disk;
use quorate_engine::store::Journals;
use quorate_proto::v1::{NodeHealth, SnapshotKind};

use super::spools::OwnSpools;

/// The lock keeps commands apart, so to a run they are all one coordinator.
pub const COORDINATOR_ID: &str = "command";

/// What outlives each coordinator.
pub struct Engine {
    pub management: Arc<Management>,
    pub amqp_url: Option<String>,
    pub journals: BrokerJournals,
    pub spools: Arc<OwnSpools>,
    pub settings: Settings,
    adapter: Arc<Adapter>,
    machine: Arc<ThisMachine>,
}

impl Engine {
    pub fn new(
        management: Arc<Management>,
        amqp_url: Option<String>,
        state_directory: PathBuf,
        settings: Settings,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            adapter: Adapter::new(management.clone(), amqp_url.as_deref())?,
            journals: BrokerJournals::new(management.clone()),
            spools: Arc::new(OwnSpools::new(state_directory.clone())),
            machine: Arc::new(ThisMachine { state_directory }),
            management,
            amqp_url,
            settings,
        })
    }

    /// Knows the journals as they were last read. It drives nothing until it is supervised.
    pub async fn coordinator(&self, nodes: &[String]) -> std::result::Result<Arc<Coordinator>, Refusal> {
        let mut executors = Vec::new();
        for node in nodes {
            let executor = self.executor(node).await.map_err(|fault| Reason::JournalFailed.because(fault))?;
            executors.push((node.clone(), executor));
        }
        let cluster = Cluster { directory: self.management.clone(), agents: executors.into_iter().collect() };
        let journals = self.journals.share();
        journals.set(ID_SETTING, COORDINATOR_ID.into()).await?;
        Ok(Coordinator::open(cluster, journals, self.settings.clone()).await?)
    }

    async fn executor(&self, node: &str) -> Result<Arc<dyn Executor>> {
        let tools = Tools {
            broker: self.adapter.node(node),
            spools: self.spools.clone(),
            peers: self.spools.clone(),
            clock: self.settings.clock,
        };
        let executor = Local::open(tools, self.journals.share(), self.machine.clone()).await?;
        executor.remember_node(node.into()).await?;
        Ok(Arc::new(executor))
    }
}

/// It is not the broker's, so it adds only the disk that spools would go to.
struct ThisMachine {
    state_directory: PathBuf,
}

#[async_trait]
impl Machine for ThisMachine {
    fn measure(&self, health: NodeHealth) -> NodeHealth {
        // The directory is made only when a run begins.
        NodeHealth { state_disk: self.state_directory.ancestors().find_map(|path| measure_disk(path).ok()), ..health }
    }

    async fn unfinished_snapshots(&self, _: SnapshotKind) -> Result<Vec<String>> {
        Err(no_snapshots())
    }

    async fn take_snapshot(&self, _: SnapshotKind, _: &str, _: &str, _: &Path) -> Result<Vec<String>> {
        Err(no_snapshots())
    }

    async fn delete_snapshots(&self, _: SnapshotKind, _: &[String]) -> Result<()> {
        Err(no_snapshots())
    }
}

fn no_snapshots() -> Fault {
    Fault::Refused("snapshots need an agent on every node".into())
}
