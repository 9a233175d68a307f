//! The coordinator's side of the agents' lease.

use std::time::Duration;

use futures::future::{join_all, select_all};
use quorate_proto::v1::{Authority, LeaseRequest};
use tonic::Status;

use super::Coordinator;
use crate::cluster::{Agent, Agents};
use crate::error::run_active;

/// Renewals also tell a restarted agent who its peers are, so they are frequent.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Lease {
    pub authority: Authority,
    duration: Duration,
}

impl Coordinator {
    /// Succeeds when at least `needed` agents grant it and none refuses.
    pub(super) async fn take_lease(&self, needed: usize) -> Result<Lease, Status> {
        let agents = &self.cluster.agents;
        let mut answers = agents.journals().await;
        let too_few =
            |count| Status::unavailable(format!("{count} agents answer, and {needed} are needed: start them"));
        if answers.len() < needed {
            return Err(too_few(answers.len()));
        }
        let leases = answers.iter().filter_map(|(_, answer)| Some(answer.authority.as_ref()?.epoch));
        let journals = answers.iter().flat_map(|(_, answer)| answer.heads.iter().map(|head| head.epoch));
        let own = self.runs.all().into_iter().map(|log| log.head().0);
        let epoch = leases.chain(journals).chain(own).max().unwrap_or_default() + 1;
        let lease =
            Lease { authority: Authority { coordinator: self.id.clone(), epoch }, duration: self.settings.lease };

        // In one order, so that of two coordinators the first to reach the first agent wins.
        answers.sort_by_key(|(agent, _)| agent.node());
        let mut granted = Vec::new();
        for (agent, _) in answers {
            match lease.ask(agent, agents, true).await {
                Ok(true) => granted.push(agent),
                Ok(false) => {
                    join_all(granted.into_iter().map(|agent| lease.ask(agent, agents, false))).await;
                    return Err(run_active("another coordinator holds the agents: stop it, or let its run end"));
                }
                Err(_) => {}
            }
        }
        if granted.len() < needed { Err(too_few(granted.len())) } else { Ok(lease) }
    }
}

impl Lease {
    async fn ask(&self, agent: &Agent, agents: &Agents, keep: bool) -> Result<bool, Status> {
        let request = LeaseRequest {
            authority: Some(self.authority.clone()),
            duration: keep.then(|| self.duration.into()),
            peers: agents.urls_by_node(),
        };
        Ok(agent.quickly(agent.client().lease(request)).await?.granted)
    }

    /// Renews it, and returns when an agent has given itself to a later one.
    pub async fn keep(&self, agents: &Agents) {
        let renew = async |agent: &Agent| {
            loop {
                tokio::time::sleep(MAX_RENEWAL_INTERVAL.min(self.duration / 4)).await;
                if agent.node().is_empty() {
                    agents.journals().await;
                }
                if matches!(self.ask(agent, agents, true).await, Ok(false)) {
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
