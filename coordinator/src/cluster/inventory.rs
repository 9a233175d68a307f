//! Gathers what the planner needs.

use std::time::Duration;

use futures::future::join_all;
use quorate_proto::v1::{
    Fence, Inventory, ManageSnapshotsRequest, Node, Options, SnapshotKind, TakeInventoryRequest, Vhost,
};
use tonic::{Code, Status};

use super::{Agent, Cluster, Member};
use crate::error::error;

const INVENTORY_TIMEOUT: Duration = Duration::from_secs(120);
const SNAPSHOTS_TIMEOUT: Duration = Duration::from_secs(60);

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
    pub async fn inventory(&self, vhost: &str, nodes: &[Node], options: &Options) -> Result<Inventory, Status> {
        let Some(agent) = self.working_agents(nodes).next() else {
            let vhost = Some(Vhost { name: vhost.into(), ..Vhost::default() });
            return Ok(Inventory { nodes: nodes.into(), vhost, ..Inventory::default() });
        };
        let request = TakeInventoryRequest { vhost: vhost.into(), other_vhosts: options.fence() == Fence::Broker };
        let response = agent.within(INVENTORY_TIMEOUT, agent.client().take_inventory(request)).await;
        let inventory = response.map_err(|status| match status.code() {
            Code::NotFound => error(
                Code::NotFound,
                "VHOST_NOT_FOUND",
                format!("there is no virtual host {vhost:?}: `rabbitmqctl list_vhosts` lists them"),
            ),
            _ => error(Code::Unavailable, "INVENTORY_FAILED", format!("cannot read the broker: {}", status.message())),
        })?;
        Ok(Inventory { nodes: nodes.into(), ..inventory.inventory.unwrap_or_default() })
    }

    pub async fn snapshots_in_progress(&self, nodes: &[Node], kind: SnapshotKind) -> Result<Vec<String>, Status> {
        let name = match kind {
            SnapshotKind::Ebs => "ebs",
            SnapshotKind::Command => "command",
            SnapshotKind::Unspecified | SnapshotKind::None => return Ok(Vec::new()),
        };
        let mut able = nodes.to_vec();
        able.retain(|node| node.health.as_ref().is_some_and(|health| health.snapshot_kinds.iter().any(|k| k == name)));
        let lists = self.working_agents(&able).map(async |agent| {
            let request = ManageSnapshotsRequest { kind: kind.into(), ..ManageSnapshotsRequest::default() };
            agent.within(SNAPSHOTS_TIMEOUT, agent.client().manage_snapshots(request)).await.map_err(|status| {
                let message = format!("cannot list the snapshots of {}: {}", agent.node(), status.message());
                error(Code::Unavailable, "SNAPSHOTS_UNKNOWN", message)
            })
        });
        Ok(futures::future::try_join_all(lists).await?.into_iter().flat_map(|list| list.ids).collect())
    }

    fn working_agents<'a>(&'a self, nodes: &'a [Node]) -> impl Iterator<Item = &'a Agent> {
        self.agents.iter().filter(|agent| nodes.iter().any(|node| node.agent_url == agent.url && node.health.is_some()))
    }
}
