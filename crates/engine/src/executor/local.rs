//! The executor itself. An agent serves it over gRPC.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use quorate_core::model::Backlog;
use quorate_core::task::{Standing, Task, is_swapped_by_hand};
use quorate_core::{Fault, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{
    Authority, Entry, FenceChange, Inventory, LeaseRequest, ListJournalsResponse, MoveEvent, Node, SnapshotKind,
};
use tokio::sync::watch;

use super::health;
use super::interface::{Executor, Machine, SnapshotOrder};
use super::lease::Lease;
use crate::broker::Place;
use crate::mover::{Mover, Tools};
use crate::store::Journals;

const NODE_SETTING: &str = "node";

pub struct Local {
    mover: Mover,
    store: Arc<dyn Journals>,
    machine: Arc<dyn Machine>,
    lease: Lease,
}

impl Local {
    pub async fn open(tools: Tools, store: Arc<dyn Journals>, machine: Arc<dyn Machine>) -> Result<Self> {
        let lease = Lease::load(&*store).await?;
        tools.peers.learn(&lease.terms().await.peers)?;
        Ok(Self { mover: Mover::new(tools), store, machine, lease })
    }

    pub fn tools(&self) -> &Tools {
        &self.mover.tools
    }

    /// An agent whose node is down still keeps spools and journals under that node's name.
    pub async fn remember_node(&self, name: String) -> Result<()> {
        Ok(self.store.set(NODE_SETTING, name).await?)
    }

    /// Empty if the node has never been reached.
    async fn remembered_node(&self) -> String {
        self.store.setting(NODE_SETTING).await.ok().flatten().unwrap_or_default()
    }

    pub async fn node(&self) -> Node {
        let node = health::report(&*self.tools().broker, &*self.machine).await;
        let name = match self.tools().broker.node().await {
            Ok(name) => name,
            Err(_) => self.remembered_node().await,
        };
        Node { name, ..node }
    }

    /// For a process that serves no coordinator, and gives the orders itself.
    pub(crate) async fn seize(&self) -> Authority {
        self.lease.seize().await
    }

    pub(crate) async fn standing(&self, task: &Task) -> Result<Standing> {
        self.mover.standing(task).await
    }

    async fn require(&self, authority: &Authority) -> Result<()> {
        self.lease.check(authority).await.map(drop)
    }
}

#[async_trait]
impl Executor for Local {
    async fn report(&self) -> Result<Node> {
        Ok(self.node().await)
    }

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        self.tools().broker.inventory(vhost, other_vhosts).await
    }

    async fn find_backlogs(&self, vhost: &str, queues: &[String]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for queue in queues {
            match self.tools().broker.observe(Place { vhost, queue, key: "" }.look()).await {
                // The swap deals with these.
                Err(Fault::NotFound(_)) => {}
                Ok(seen) if seen.is_dead() || is_swapped_by_hand(&seen.label) => {}
                seen => found.extend(seen?.depth()?.is_some_and(|depth| depth.messages() > 0).then(|| queue.clone())),
            }
        }
        Ok(found)
    }

    async fn lease(&self, terms: LeaseRequest) -> Result<bool> {
        let peers = terms.peers.clone();
        let granted = self.lease.request(terms, &*self.store).await?;
        if granted {
            self.tools().peers.learn(&peers)?;
        }
        Ok(granted)
    }

    async fn list_journals(&self) -> Result<ListJournalsResponse> {
        let (heads, authority) = (self.store.heads().await?, self.lease.terms().await.authority);
        Ok(ListJournalsResponse { heads, authority, node: self.remembered_node().await })
    }

    async fn read_journal(&self, run: &str) -> Result<Vec<Entry>> {
        Ok(self.store.read(run).await?)
    }

    async fn write_journal(&self, authority: &Authority, run: &str, position: u64, entries: Vec<Entry>) -> Result<()> {
        let _grant = self.lease.check(authority).await?;
        Ok(self.store.write(run, position, entries).await?)
    }

    async fn change_fence(&self, authority: &Authority, change: &FenceChange) -> Result<()> {
        self.require(authority).await?;
        self.tools().broker.change_fence(change).await
    }

    async fn take_step(&self, authority: &Authority, task: &Task, progress: &watch::Sender<u64>) -> Result<Kind> {
        let superseded = self.lease.check(authority).await?.superseded.clone();
        superseded.run_until_cancelled(self.mover.take_step(task, progress)).await.unwrap_or(Err(Fault::NotLeased))
    }

    async fn audit(&self, authority: &Authority, tasks: &[Task], impatient: bool) -> Result<Vec<MoveEvent>> {
        self.require(authority).await?;
        self.mover.audit(tasks, impatient).await
    }

    async fn snapshots(&self, kind: SnapshotKind, order: SnapshotOrder<'_>) -> Result<Vec<String>> {
        match order {
            SnapshotOrder::ListUnfinished => self.machine.unfinished_snapshots(kind).await,
            SnapshotOrder::Take(authority, label) => {
                self.require(authority).await?;
                let Node { name, health, problem, .. } = self.node().await;
                let disk = health.and_then(|health| health.data_disk).ok_or(Fault::Unavailable(problem))?;
                self.machine.take_snapshot(kind, label, &name, Path::new(&disk.path)).await
            }
            SnapshotOrder::Delete(authority, ids) => {
                self.require(authority).await?;
                self.machine.delete_snapshots(kind, ids).await.map(|()| Vec::new())
            }
        }
    }

    async fn sweep(&self, authority: &Authority, run: &str, kept: &[String]) -> Result<()> {
        self.require(authority).await?;
        let Tools { broker, spools, .. } = self.tools();
        for key in spools.keys()? {
            if key.split('.').next() == Some(run) && !kept.contains(&key) {
                spools.remove(&key).await?;
            }
        }
        // A ledger says where a kept stage has to go on from.
        if kept.is_empty() { broker.forget(run).await } else { Ok(()) }
    }
}
