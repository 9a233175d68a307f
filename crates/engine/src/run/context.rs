//! What every action of a run works with.

use quorate_core::journal::RunState;
use quorate_core::{Fault, Result};
use quorate_proto::v1::Authority;
use tokio::sync::RwLock;
use tokio_util::task::TaskTracker;

use super::entry;
use super::log::RunLog;
use super::storing::Recorder;
use crate::cluster::{Agent, Agents};

/// One run, under one lease.
pub struct Run<'a> {
    pub log: &'a RunLog,
    pub agents: &'a Agents,
    pub authority: &'a Authority,
    pub journal: Recorder<'a>,
    /// The tries under way whose orders say that no client has been let in.
    pub trusting_the_fence: TaskTracker,
    /// Shared by the calls under way, and held alone while an agent is let in.
    pub at_work: RwLock<()>,
}

impl<'a> Run<'a> {
    pub fn new(log: &'a RunLog, agents: &'a Agents, authority: &'a Authority) -> Self {
        let journal = Recorder::new(log, agents, authority);
        Self { log, agents, authority, journal, trusting_the_fence: TaskTracker::new(), at_work: RwLock::default() }
    }

    /// Asks the agents in turn until one has done it, for what any of them can do.
    pub async fn ask_any<T, F: Future<Output = Result<T>>>(&self, ask: impl Fn(&'a Agent) -> F) -> T {
        let attempt = || async {
            let (mut failure, mut shut_out) = (Fault::unavailable("no node is left"), None);
            for node in self.log.read(RunState::live_nodes) {
                match async { ask(self.agents.of_node(&node).await?).await }.await {
                    Ok(answer) => return Ok(answer),
                    Err(Fault::ShutOut) => (failure, shut_out) = (Fault::ShutOut, Some(node)),
                    Err(fault) => failure = fault,
                }
            }
            if let Some(node) = shut_out {
                entry::let_in(self, self.agents.of_node(&node).await?).await;
            }
            Err(failure)
        };
        self.log.retry("cluster", attempt).await
    }
}
