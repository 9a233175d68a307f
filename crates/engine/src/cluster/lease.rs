//! The coordinator's side of the agents' lease.

use std::time::Duration;

use futures::future::{join_all, select_all};
use quorate_core::{Reason, Refusal};
use quorate_proto::v1::{Authority, LeaseRequest};

use super::agents::{Agent, Agents};

/// Renewals also tell a restarted agent who its peers are, so they are frequent.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Lease {
    pub authority: Authority,
    duration: Duration,
}

impl Lease {
    /// Takes one that is later than `known`, and than any that the agents know of. Succeeds when at least `needed`
    /// agents grant it and none refuses.
    pub async fn take(agents: &Agents, known: Authority, duration: Duration, needed: usize) -> Result<Self, Refusal> {
        let mut answers = agents.journals().await;
        let too_few = |count| {
            Reason::AgentsUnreachable.because(format!("{count} agents answer, and {needed} are needed: start them"))
        };
        if answers.len() < needed {
            return Err(too_few(answers.len()));
        }
        let leases = answers.iter().filter_map(|(_, answer)| Some(answer.authority.as_ref()?.epoch));
        let journals = answers.iter().flat_map(|(_, answer)| answer.heads.iter().map(|head| head.epoch));
        let epoch = leases.chain(journals).fold(known.epoch, u64::max) + 1;
        let lease = Self { authority: Authority { epoch, ..known }, duration };

        // In one order, so that of two coordinators the first to reach the first agent wins.
        answers.sort_by_key(|(agent, _)| agent.node());
        let mut granted = Vec::new();
        for (agent, _) in answers {
            match lease.ask(agent, agents, true).await {
                Some(true) => granted.push(agent),
                Some(false) => {
                    join_all(granted.into_iter().map(|agent| lease.ask(agent, agents, false))).await;
                    let why = "another coordinator holds the agents: stop it, or let its run end";
                    return Err(Reason::RunActive.because(why));
                }
                None => {}
            }
        }
        if granted.len() < needed { Err(too_few(granted.len())) } else { Ok(lease) }
    }

    /// None if the agent does not answer.
    async fn ask(&self, agent: &Agent, agents: &Agents, keep: bool) -> Option<bool> {
        let request = LeaseRequest {
            authority: Some(self.authority.clone()),
            duration: keep.then(|| self.duration.into()),
            peers: agents.urls_by_node(),
        };
        agent.quickly(agent.executor.lease(request)).await.ok()
    }

    /// Renews it, and returns when an agent has given itself to a later one.
    pub async fn keep(&self, agents: &Agents) {
        let renew = async |agent: &Agent| {
            loop {
                tokio::time::sleep(MAX_RENEWAL_INTERVAL.min(self.duration / 4)).await;
                if agent.node().is_empty() {
                    agents.journals().await;
                }
                if self.ask(agent, agents, true).await == Some(false) {
                    return;
                }
            }
        };
        select_all(agents.iter().map(|agent| Box::pin(renew(agent)))).await;
    }

    pub async fn release(&self, agents: &Agents) {
        join_all(agents.iter().map(|agent| self.ask(agent, agents, false))).await;
    }
}
