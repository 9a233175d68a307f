//! What outlives a process, which processes run, and the gate that their calls go through.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use quorate_core::{Fault, Result};
use quorate_engine::coordinator::Coordinator;
use quorate_engine::executor::Local;
use tokio_util::sync::CancellationToken;

use super::journals::JournalDisk;
use super::spools::SpoolDisk;
use crate::cluster::NODES;
use crate::gate::{Call, Gate};
use crate::lock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Process {
    /// Of this node.
    Agent(usize),
    Coordinator,
}

impl Process {
    pub const ALL: [Self; 4] = [Self::Agent(0), Self::Agent(1), Self::Agent(2), Self::Coordinator];

    pub fn index(self) -> usize {
        match self {
            Self::Agent(node) => node,
            Self::Coordinator => NODES.len(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Side<'a> {
    Request,
    /// With the call's failure, if any.
    Reply(Option<&'a Fault>),
}

/// Decides what happens to each call, and may strike elsewhere just then.
pub trait Fortune: Send + Sync {
    fn delay(&self) -> Duration;

    /// `can_be_lost` is false for a call that stays on its machine's disk.
    fn at(&self, caller: Process, call: Call<'_>, side: Side<'_>, can_be_lost: bool) -> Luck;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Luck {
    Arrives,
    IsLost,
}

#[derive(Default)]
pub struct Machines {
    /// By process.
    pub journals: [Arc<Mutex<JournalDisk>>; 4],
    /// By node.
    pub spools: [Arc<Mutex<SpoolDisk>>; NODES.len()],
    pub(super) running: Mutex<Running>,
}

#[derive(Default)]
pub(super) struct Running {
    /// By process. Cancelling one ends its tasks.
    pub lives: [Option<CancellationToken>; 4],
    /// Each once it serves.
    pub agents: [Option<Arc<Local>>; NODES.len()],
    pub coordinator: Option<Arc<Coordinator>>,
    /// Of the coordinator to the agents.
    pub connections: CancellationToken,
}

impl Machines {
    pub(super) fn agent(&self, node: usize) -> Option<(Arc<Local>, CancellationToken)> {
        let running = lock(&self.running);
        running.agents[node].clone().zip(running.lives[node].clone())
    }
}

/// The way out of one life of one process.
#[derive(Clone)]
pub(super) struct Port {
    pub fortune: Arc<dyn Fortune>,
    pub caller: Process,
    pub life: CancellationToken,
    pub can_lose: bool,
    /// The life of the process at the other end, if the call needs one.
    pub callee: Option<CancellationToken>,
}

impl Port {
    async fn pass(&self, call: Call<'_>, side: Side<'_>) -> Result<()> {
        // A reply that is quicker than the clock's tick does not give way to other tasks either.
        let delay = self.fortune.delay();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let luck = (!self.life.is_cancelled()).then(|| self.fortune.at(self.caller, call, side, self.can_lose));
        // A process that has died does nothing more in the moment before its tasks are dropped.
        if self.life.is_cancelled() {
            return std::future::pending().await;
        }
        match luck {
            _ if self.callee.as_ref().is_some_and(CancellationToken::is_cancelled) => {
                Err(Fault::unavailable("it is down"))
            }
            Some(Luck::IsLost) => Err(Fault::unavailable("the connection broke")),
            Some(Luck::Arrives) | None => Ok(()),
        }
    }
}

#[async_trait]
impl Gate for Port {
    async fn before(&self, call: Call<'_>) -> Result<()> {
        self.pass(call, Side::Request).await
    }

    async fn after(&self, call: Call<'_>, failure: Option<&Fault>) -> Result<()> {
        self.pass(call, Side::Reply(failure)).await
    }
}
