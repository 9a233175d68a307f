//! Gathers what the planner needs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use quorate_core::{Fault, Reason, Refusal};
use quorate_proto::v1::{Fence, Inventory, Node, SnapshotKind, Vhost};

use super::agents::{Agent, Agents};
use crate::executor::SnapshotOrder;

const INVENTORY_TIMEOUT: Duration = Duration::from_secs(120);
const SNAPSHOTS_TIMEOUT: Duration = Duration::from_secs(60);

/// What the cluster says of itself. A run that has started does not need it.
#[async_trait]
pub trait Directory: Send + Sync {
    async fn version(&self) -> Result<String, Refusal>;
    async fn members(&self) -> Result<Vec<Member>, Refusal>;
    async fn vhosts(&self) -> Result<Vec<String>, Refusal>;
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    pub running: bool,
}

pub struct Cluster {
    pub directory: Arc<dyn Directory>,
    pub agents: Agents,
}

impl Cluster {
    /// Each member with its agent's report, then any agent that serves none of them.
    pub async fn nodes(&self, members: &[Member]) -> Vec<Node> {
        let mut reports = join_all(self.agents.iter().map(Agent::report)).await;
        let mut nodes = Vec::new();
        for member in members {
            // An agent that has never answered is taken to be that of a member which lacks one.
            let place = |name: &str| reports.iter().position(|report| report.name == name);
            let mut node = match place(&member.name).or(place("")) {
                Some(place) => reports.remove(place),
                None => {
                    let problem = "no agent serves it: run quorate-agent there, and add it with --agent".into();
                    Node { problem, ..Node::default() }
                }
            };
            node.running |= member.running && node.health.is_none();
            nodes.push(Node { name: member.name.clone(), ..node });
        }
        nodes.extend(reports.into_iter().map(|stray| {
            let problem =
                format!("the agent at {} serves no other node of this cluster: check --agent", stray.agent_url);
            Node { ready: false, running: true, problem, health: None, ..stray }
        }));
        nodes
    }

    /// Holds only the nodes if no agent can read the broker.
    pub async fn inventory(&self, vhost: &str, nodes: &[Node], fence: Fence) -> Result<Inventory, Refusal> {
        let Some(agent) = self.working_agents(nodes).next() else {
            let vhost = Some(Vhost { name: vhost.into(), ..Vhost::default() });
            return Ok(Inventory { nodes: nodes.into(), vhost, ..Inventory::default() });
        };
        let answer = agent.within(INVENTORY_TIMEOUT, agent.executor.inventory(vhost, fence == Fence::Broker)).await;
        let inventory = answer.map_err(|fault| match fault {
            Fault::NotFound(_) => Reason::VhostNotFound
                .because(format!("there is no virtual host {vhost:?}: `rabbitmqctl list_vhosts` lists them")),
            _ => Reason::InventoryFailed.because(format!("cannot read the broker: {fault}")),
        })?;
        Ok(Inventory { nodes: nodes.into(), ..inventory })
    }

    pub async fn snapshots_in_progress(&self, nodes: &[Node], kind: SnapshotKind) -> Result<Vec<String>, Refusal> {
        let name = match kind {
            SnapshotKind::Ebs => "ebs",
            SnapshotKind::Command => "command",
            SnapshotKind::Unspecified | SnapshotKind::None => return Ok(Vec::new()),
        };
        let mut able = nodes.to_vec();
        able.retain(|node| node.health.as_ref().is_some_and(|health| health.snapshot_kinds.iter().any(|k| k == name)));
        let lists = self.working_agents(&able).map(async |agent| {
            let list = agent.within(SNAPSHOTS_TIMEOUT, agent.executor.snapshots(kind, SnapshotOrder::ListUnfinished));
            list.await.map_err(|fault| {
                Reason::SnapshotsUnknown.because(format!("cannot list the snapshots of {}: {fault}", agent.node()))
            })
        });
        Ok(futures::future::try_join_all(lists).await?.concat())
    }

    fn working_agents<'a>(&'a self, nodes: &'a [Node]) -> impl Iterator<Item = &'a Agent> {
        self.agents.iter().filter(|agent| nodes.iter().any(|node| node.agent_url == agent.url && node.health.is_some()))
    }
}
