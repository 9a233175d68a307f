//! Starting and killing the processes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use quorate_core::planner::Thresholds;
use quorate_core::{Fault, Refusal, Result};
use quorate_engine::cluster::{self, Directory, Member};
use quorate_engine::coordinator::{Coordinator, Settings, supervise};
use quorate_engine::executor::{Executor, Local, Machine, Tools};
use quorate_engine::store::Journals;
use quorate_proto::v1::{NodeHealth, SnapshotKind};
use tokio_util::sync::CancellationToken;

use super::journals::JournalAccess;
use super::machines::{Fortune, Machines, Port, Process};
use super::network::{Neighbours, Remote};
use super::spools::SpoolAccess;
use crate::cluster::{Adapter, Cluster, NODES, VERSION};
use crate::{clock, lock};

const LEASE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct System {
    pub cluster: Cluster,
    pub machines: Arc<Machines>,
    pub fortune: Arc<dyn Fortune>,
    pub thresholds: Thresholds,
}

impl System {
    pub const STALL_DEADLINE: Duration = Duration::from_secs(10);

    pub fn is_running(&self, process: Process) -> bool {
        lock(&self.machines.running).lives[process.index()].is_some()
    }

    /// From what it had stored. It does nothing to one that is running.
    pub fn start(&self, process: Process) {
        let Some(port) = self.begin_life(process) else { return };
        let (system, life) = (self.clone(), port.life.clone());
        tokio::spawn(life.run_until_cancelled_owned(async move {
            match process {
                Process::Agent(node) => system.serve(node, &port).await,
                Process::Coordinator => system.coordinate(&port).await,
            }
            .expect("a process starts from a sound disk");
        }));
    }

    /// As `kill -9`.
    pub fn kill(&self, process: Process) {
        let mut running = lock(&self.machines.running);
        running.lives[process.index()].take().into_iter().for_each(|life| life.cancel());
        match process {
            Process::Agent(node) => running.agents[node] = None,
            Process::Coordinator => running.coordinator = None,
        }
    }

    /// Breaks every call that the coordinator has under way, and leaves both ends alive.
    pub fn cut_connections(&self) {
        std::mem::take(&mut lock(&self.machines.running).connections).cancel();
    }

    /// None if the coordinator is down, or dies meanwhile.
    pub async fn ask<T>(&self, request: impl AsyncFnOnce(Arc<Coordinator>) -> T) -> Option<T> {
        let (coordinator, life) = {
            let running = lock(&self.machines.running);
            running.coordinator.clone().zip(running.lives[Process::Coordinator.index()].clone())?
        };
        life.run_until_cancelled(request(coordinator)).await
    }

    /// Runs one of an agent's own commands in place of its service. None if it is killed.
    pub async fn by_hand<T>(
        &self,
        node: usize,
        command: impl AsyncFnOnce(&Local, Arc<dyn Journals>) -> Result<T>,
    ) -> Option<Result<T>> {
        let port = self.begin_life(Process::Agent(node))?;
        let run = async { command(&self.executor(node, &port).await?, self.journals(&port)).await };
        let outcome = port.life.run_until_cancelled(run).await;
        self.kill(Process::Agent(node));
        outcome
    }

    fn begin_life(&self, caller: Process) -> Option<Port> {
        let slot = &mut lock(&self.machines.running).lives[caller.index()];
        let life = slot.is_none().then(|| slot.insert(CancellationToken::new()).clone())?;
        Some(Port { fortune: self.fortune.clone(), caller, life, can_lose: true, callee: None })
    }

    fn journals(&self, port: &Port) -> Arc<dyn Journals> {
        let gate = Arc::new(Port { can_lose: false, ..port.clone() });
        Arc::new(JournalAccess { disk: self.machines.journals[port.caller.index()].clone(), gate })
    }

    async fn executor(&self, node: usize, port: &Port) -> Result<Local> {
        let own_disk = Arc::new(Port { can_lose: false, ..port.clone() });
        let tools = Tools {
            broker: Arc::new(Adapter { cluster: self.cluster.clone(), node, gate: Arc::new(port.clone()) }),
            spools: Arc::new(SpoolAccess { disk: self.machines.spools[node].clone(), gate: own_disk }),
            peers: Arc::new(Neighbours {
                machines: self.machines.clone(),
                port: port.clone(),
                known: Default::default(),
            }),
            clock: clock::now,
        };
        Local::open(tools, self.journals(port), Arc::new(Roomy)).await
    }

    async fn serve(&self, node: usize, port: &Port) -> Result<()> {
        let agent = self.executor(node, port).await?;
        agent.remember_node(NODES[node].into()).await?;
        lock(&self.machines.running).agents[node] = Some(Arc::new(agent));
        Ok(())
    }

    async fn coordinate(&self, port: &Port) -> Result<()> {
        let remote = |node| Arc::new(Remote { machines: self.machines.clone(), node, port: port.clone() });
        let agents = (0..NODES.len()).map(|node| (format!("agent-{node}"), remote(node) as Arc<dyn Executor>));
        let cluster = cluster::Cluster { directory: Arc::new(self.cluster.clone()), agents: agents.collect() };
        let thresholds = self.thresholds.clone();
        let settings = Settings { thresholds, lease: LEASE, stall_deadline: Self::STALL_DEADLINE, clock: clock::now };
        let coordinator = Coordinator::open(cluster, self.journals(port), settings).await?;
        lock(&self.machines.running).coordinator = Some(coordinator.clone());
        supervise(coordinator).await;
        Ok(())
    }
}

/// The management API.
#[async_trait]
impl Directory for Cluster {
    async fn version(&self) -> std::result::Result<String, Refusal> {
        Ok(VERSION.into())
    }

    async fn members(&self) -> std::result::Result<Vec<Member>, Refusal> {
        let state = self.state();
        Ok((0..NODES.len()).map(|node| Member { name: NODES[node].into(), running: state.is_running(node) }).collect())
    }

    async fn vhosts(&self) -> std::result::Result<Vec<String>, Refusal> {
        Ok(self.state().vhosts.keys().cloned().collect())
    }
}

/// A machine with one large disk, and no way to take snapshots.
struct Roomy;

#[async_trait]
impl Machine for Roomy {
    fn measure(&self, health: NodeHealth) -> NodeHealth {
        NodeHealth { state_disk: health.data_disk.clone(), shared_disk: true, ..health }
    }

    async fn unfinished_snapshots(&self, _: SnapshotKind) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn take_snapshot(&self, _: SnapshotKind, _: &str, _: &str, _: &Path) -> Result<Vec<String>> {
        Err(Fault::Refused("a simulated machine takes no snapshots".into()))
    }

    async fn delete_snapshots(&self, _: SnapshotKind, _: &[String]) -> Result<()> {
        Err(Fault::Refused("a simulated machine takes no snapshots".into()))
    }
}
