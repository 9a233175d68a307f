//! How the processes reach one another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::future::{BoxFuture, FutureExt};
use quorate_core::task::Task;
use quorate_core::{Fault, Result};
use quorate_engine::executor::{Executor, Local, SnapshotOrder};
use quorate_engine::stage::{Keeper, Peers};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{
    Authority, Entry, FenceChange, Inventory, LeaseRequest, ListJournalsResponse, MoveEvent, Node, SnapshotKind, Step,
};
use tokio::sync::{oneshot, watch};

use super::machines::{Machines, Port};
use super::spools::SpoolAccess;
use crate::cluster::NODES;
use crate::gate::Gate;
use crate::lock;

/// An agent may go on for so many of a call's delays after its caller has gone.
const LINGER: u32 = 20;

/// An agent, as the coordinator reaches it.
pub struct Remote {
    pub machines: Arc<Machines>,
    pub node: usize,
    pub port: Port,
}

impl Remote {
    /// The work is a task of the agent's, so that it ends with the agent, and only a little after its caller.
    async fn call<T: Send + 'static>(
        &self,
        name: &'static str,
        subject: &str,
        work: impl FnOnce(Arc<Local>) -> BoxFuture<'static, Result<T>>,
    ) -> Result<T> {
        let exchange = async {
            let (agent, life) = self.machines.agent(self.node).ok_or_else(|| Fault::Silent("it is down".into()))?;
            let ((mut reply, answer), work) = (oneshot::channel(), work(agent));
            let linger = self.port.fortune.delay().min(std::time::Duration::from_millis(4)) * LINGER;
            tokio::spawn(async move {
                let abandoned = async {
                    reply.closed().await;
                    tokio::time::sleep(linger).await;
                };
                let outcome = tokio::select! {
                    biased;
                    () = life.cancelled() => return,
                    () = abandoned => return,
                    outcome = work => outcome,
                };
                let _ = reply.send(outcome);
            });
            let connection = lock(&self.machines.running).connections.clone();
            let answer = connection.run_until_cancelled(answer).await.and_then(|answer| answer.ok());
            answer.unwrap_or_else(|| Err(Fault::Silent("the connection broke".into())))
        };
        (&self.port as &dyn Gate).around(name, subject, exchange).await
    }
}

/// Makes the call on the agent with arguments of its own, since it may outlive the caller's.
macro_rules! forward {
    ($remote:ident, $name:expr, $subject:expr, [$($argument:ident),*], |$agent:ident| $call:expr) => {{
        let subject = $subject;
        $(let $argument = $argument.to_owned();)*
        $remote.call($name, subject, |$agent| async move { $call.await }.boxed()).await
    }};
}

#[async_trait]
impl Executor for Remote {
    async fn report(&self) -> Result<Node> {
        forward!(self, "report", "", [], |agent| agent.report())
    }

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        forward!(self, "order_inventory", vhost, [vhost], |agent| agent.inventory(&vhost, other_vhosts))
    }

    async fn find_backlogs(&self, vhost: &str, queues: &[String]) -> Result<Vec<String>> {
        forward!(self, "find_backlogs", vhost, [vhost, queues], |agent| agent.find_backlogs(&vhost, &queues))
    }

    async fn lease(&self, terms: LeaseRequest) -> Result<bool> {
        forward!(self, "lease", "", [], |agent| agent.lease(terms))
    }

    async fn list_journals(&self) -> Result<ListJournalsResponse> {
        forward!(self, "list_journals", "", [], |agent| agent.list_journals())
    }

    async fn read_journal(&self, run: &str) -> Result<Vec<Entry>> {
        forward!(self, "read_journal", "", [run], |agent| agent.read_journal(&run))
    }

    async fn write_journal(&self, authority: &Authority, run: &str, position: u64, entries: Vec<Entry>) -> Result<()> {
        forward!(self, "write_journal", "", [authority, run], |it| it
            .write_journal(&authority, &run, position, entries))
    }

    async fn change_fence(&self, authority: &Authority, change: &FenceChange) -> Result<()> {
        forward!(self, "order_fence", &change.vhost, [authority, change], |it| it.change_fence(&authority, &change))
    }

    async fn take_step(&self, authority: &Authority, task: &Task, progress: &watch::Sender<u64>) -> Result<Kind> {
        let name = match task.step {
            Step::Drain => "order_drain",
            Step::Swap => "order_swap",
            Step::Refill => "order_refill",
            Step::Release => "order_release",
            Step::Clean | Step::Unspecified => "order_clean",
        };
        forward!(self, name, &task.plan.queue, [authority, task, progress], |it| it
            .take_step(&authority, &task, &progress))
    }

    async fn audit(&self, authority: &Authority, tasks: &[Task], impatient: bool) -> Result<Vec<MoveEvent>> {
        forward!(self, "order_audit", "", [authority, tasks], |agent| agent.audit(&authority, &tasks, impatient))
    }

    async fn snapshots(&self, _: SnapshotKind, _: SnapshotOrder<'_>) -> Result<Vec<String>> {
        Err(Fault::Refused("a simulated machine takes no snapshots".into()))
    }

    async fn sweep(&self, authority: &Authority, run: &str, kept: &[String]) -> Result<()> {
        forward!(self, "sweep", "", [authority, run, kept], |agent| agent.sweep(&authority, &run, &kept))
    }
}

/// The other agents, as one of them reaches them.
pub struct Neighbours {
    pub machines: Arc<Machines>,
    pub port: Port,
    pub known: Mutex<Vec<String>>,
}

impl Peers for Neighbours {
    fn learn(&self, addresses: &BTreeMap<String, String>) -> Result<()> {
        let mut known = lock(&self.known);
        let new: Vec<_> = addresses.keys().filter(|node| !known.contains(node)).cloned().collect();
        known.extend(new);
        Ok(())
    }

    fn of(&self, name: &str) -> Result<Arc<dyn Keeper>> {
        let node =
            NODES.iter().position(|&node| node == name).filter(|_| lock(&self.known).iter().any(|it| it == name));
        let node = node.ok_or_else(|| Fault::Unavailable(format!("the agent of {name} has not answered yet")))?;
        let life = self.machines.agent(node).map(|(_, life)| life).unwrap_or_else(|| {
            let ended = tokio_util::sync::CancellationToken::new();
            ended.cancel();
            ended
        });
        let gate = Arc::new(Port { callee: Some(life), ..self.port.clone() });
        Ok(Arc::new(SpoolAccess { disk: self.machines.spools[node].clone(), gate }))
    }
}
