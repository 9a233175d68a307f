//! Lets in agents that the fence refuses as it does clients.
//!
//! An entry raises the limit for a moment and takes permissions away. So only one agent enters at a time, and only while
//! no other is at work.

use std::time::Duration;

use futures::future::join_all;
use quorate_core::journal::RunState;
use quorate_core::{Fault, Result};
use quorate_proto::v1::fence_change::Action;

use super::context::Run;
use crate::cluster::Agent;

const FENCE_TIMEOUT: Duration = Duration::from_secs(120);

pub fn is_shared(run: &Run<'_>) -> bool {
    run.log.read(|state| state.open_pass().is_some_and(|pass| pass.work.shares_fence))
}

/// Has the agents connect while the virtual host is open. One that cannot is let in when it is needed.
pub async fn gather(run: &Run<'_>) {
    if is_shared(run) {
        let _alone = run.at_work.write().await;
        connect(run).await;
    }
}

pub async fn let_in(run: &Run<'_>, agent: &Agent) {
    let _alone = run.at_work.write().await;
    if let Err(fault) = tell(run, agent, Action::Enter(true)).await {
        tracing::warn!(run = run.log.id, node = agent.node(), "cannot let the agent in: {fault}");
        connect(run).await;
    }
}

/// Each agent keeps its own account of the fence. One that misses a change takes the fence for lifted.
pub async fn tell_the_others(run: &Run<'_>, told: &Agent, action: &Action) {
    if is_shared(run) {
        let _at_work = run.at_work.read().await;
        let others = live_agents(run).await.into_iter().filter(|agent| agent.url != told.url);
        join_all(others.map(|agent| tell(run, agent, action.clone()))).await;
    }
}

/// A virtual host that is gone is no error: the next plan or step finds that too, and ends the run.
pub async fn tell(run: &Run<'_>, agent: &Agent, action: Action) -> Result<()> {
    let change = &run.log.read(|state| state.fence_change(action));
    match agent.within(FENCE_TIMEOUT, agent.executor.change_fence(run.authority, change)).await {
        Err(Fault::NotFound(_)) => Ok(()),
        outcome => outcome,
    }
}

/// Returns once the last agent to be asked has answered, which shows that no entry has been left half done.
async fn connect(run: &Run<'_>) {
    let attempt = || async {
        let (mut answered, mut outcome) = (None, Err(Fault::unavailable("no agent answers")));
        for agent in live_agents(run).await {
            outcome = tell(run, agent, Action::Enter(false)).await;
            answered = if outcome.is_ok() { Some(agent) } else { answered };
        }
        match answered.filter(|_| outcome.is_err()) {
            Some(agent) => tell(run, agent, Action::Enter(false)).await,
            None => outcome,
        }
    };
    run.log.retry("cluster", attempt).await;
}

async fn live_agents<'a>(run: &Run<'a>) -> Vec<&'a Agent> {
    let nodes = run.log.read(RunState::live_nodes);
    join_all(nodes.iter().map(|node| run.agents.of_node(node))).await.into_iter().flatten().collect()
}
