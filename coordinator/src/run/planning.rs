//! Planning against the live cluster: for a check, for a new pass, and again behind the fence.

use std::collections::HashSet;

use quorate_proto::journal::{Direction, RunState};
use quorate_proto::v1::{Halted, Inventory, Node, Options, Plan, Prepared, Selection, Work, entry::Event};
use tonic::Status;

use super::{Coordinator, driver::Driver};
use crate::cluster::Member;
use crate::error::{blockers, invalid};
use crate::planner::{self, Planned};

/// A plan, and the entry that begins a pass with it.
pub struct Proposal {
    pub planned: Planned,
    prepared: Prepared,
}

impl Proposal {
    fn new(inventory: &Inventory, planned: Planned) -> Self {
        let limits = inventory.vhost.as_ref().and_then(|vhost| vhost.limits);
        let nodes = inventory.nodes.iter().map(|node| node.name.clone()).collect();
        Self { planned, prepared: Prepared { limits, nodes, work: None } }
    }

    pub(super) fn into_event(self) -> Event {
        Event::Prepared(Prepared { work: Some(self.planned.work), ..self.prepared })
    }
}

impl Coordinator {
    pub async fn nodes(&self) -> Result<Vec<Node>, Status> {
        Ok(self.cluster.nodes(&self.cluster.management.members().await?).await)
    }

    /// One for each selected virtual host.
    pub async fn check(&self, selection: &Selection, options: &Options) -> Result<Vec<Proposal>, Status> {
        planner::validate(options).map_err(invalid)?;
        let vhosts = match (selection.all_vhosts, selection.vhosts.is_empty()) {
            (true, true) => self.cluster.management.vhosts().await?,
            (false, false) => selection.vhosts.clone(),
            _ => return Err(invalid("name some virtual hosts, or ask for all of them, but not both")),
        };
        let (nodes, version, _) =
            tokio::join!(self.nodes(), self.cluster.management.version(), self.runs.survey(&self.cluster.agents));
        let (nodes, version) = (nodes?, version?);
        let snapshots = self.cluster.snapshots_in_progress(&nodes, options.snapshot()).await?;

        let (mut proposals, mut seen) = (Vec::new(), HashSet::new());
        for vhost in vhosts.iter().filter(|&vhost| seen.insert(vhost)) {
            // The probe reads the internals of the supported versions only.
            let readable = if planner::supports(&version) { &nodes[..] } else { &[] };
            let inventory = Inventory {
                nodes: nodes.clone(),
                broker_version: version.clone(),
                active_run: self.runs.active().map(|log| log.id.clone()).unwrap_or_default(),
                snapshots_in_progress: snapshots.clone(),
                ..self.cluster.inventory(vhost, readable, options).await?
            };
            let planned = tokio::task::block_in_place(|| planner::plan(&inventory, options, &self.settings.thresholds));
            proposals.push(Proposal::new(&inventory, planned));
        }
        Ok(proposals)
    }
}

impl Driver<'_> {
    /// Begins the pass that is wanted, or halts the run with its blockers.
    pub async fn prepare(&self) {
        let nothing_left = self.log.read(|state| {
            let last = state.passes.last().filter(|_| left_to_move(state).is_some_and(|left| left.is_empty()))?;
            Some(Prepared { limits: Some(last.limits), nodes: last.nodes.clone(), work: None })
        });
        // It needs no plan, which a node that was given up would block.
        if let Some(prepared) = nothing_left {
            return self.commit(Event::Prepared(prepared)).await;
        }
        let members = self.retry("plan", || self.coordinator.cluster.management.members()).await;
        let (direction, queues) = self.log.read(|state| (state.direction(), left_to_move(state)));
        if let Some(proposal) = self.propose(&members, direction, queues, false).await {
            self.commit(proposal.into_event()).await;
        }
    }

    /// Plans the pass's queues again, since clients could change anything until now.
    pub async fn plan_again(&self) -> Option<Work> {
        let members = self.log.read(RunState::live_nodes).into_iter().map(|name| Member { name, running: false });
        let (direction, queues) = self.log.read(|state| {
            let pass = state.passes.last()?;
            let chosen = pass.moves.iter().filter(|queue| !queue.is_rebuild() && queue.next.is_some());
            Some((pass.direction, chosen.map(|queue| queue.plan.queue.clone()).collect()))
        })?;
        Some(self.propose(&members.collect::<Vec<_>>(), direction, Some(queues), true).await?.planned.work)
    }

    /// `queues` replaces the options' own choice. With `patient`, a node that is down is waited for.
    async fn propose(
        &self,
        members: &[Member],
        direction: Direction,
        queues: Option<Vec<String>>,
        patient: bool,
    ) -> Option<Proposal> {
        let cluster = &self.coordinator.cluster;
        let (vhost, mut options, lost) =
            self.log.read(|state| (state.started.vhost.clone(), state.options(), state.lost_nodes.clone()));
        let take_inventory = || async {
            let mut nodes = cluster.nodes(members).await;
            nodes.retain(|node| !patient || !(lost.contains(&node.name) || node.name.is_empty()));
            match nodes.iter().find(|node| patient && !node.ready) {
                Some(node) => Err(Status::unavailable(format!("{}: {}", node.name, node.problem))),
                None => match cluster.inventory(&vhost, &nodes, &options).await {
                    Err(gone) if gone.code() == tonic::Code::NotFound => Ok(Err(gone)),
                    other => other.map(Ok),
                },
            }
        };
        let inventory = match self.retry("plan", take_inventory).await {
            Ok(inventory) => inventory,
            Err(gone) => return self.halt(Halted { reason: gone.message().into(), blockers: Vec::new() }).await,
        };

        let thresholds = &self.coordinator.settings.thresholds;
        let present: HashSet<_> = inventory.vhost.iter().flat_map(|vhost| &vhost.queues).map(|q| &q.name).collect();
        let readable = inventory.login.is_some();
        let queues = queues.map(|queues| queues.into_iter().filter(|q| !readable || present.contains(q)).collect());
        let planned = tokio::task::block_in_place(|| match (direction, queues) {
            (Direction::Back, _) => {
                let moves: Vec<_> = self.log.read(|state| state.migrated().values().map(|m| m.plan.clone()).collect());
                planner::plan_rollback(&inventory, &moves, &options, thresholds)
            }
            (Direction::Forward, Some(queues)) if Vec::is_empty(&queues) => {
                let default_queue_type = inventory.vhost.iter().map(|vhost| &*vhost.default_queue_type).collect();
                let work = Work { default_queue_type, ..Work::default() };
                Planned { plan: Plan { ready: true, ..Plan::default() }, work }
            }
            (Direction::Forward, queues) => {
                if let Some(queues) = queues {
                    (options.queues, options.batch_size) = (queues, 0);
                }
                planner::plan(&inventory, &options, thresholds)
            }
        });
        if planned.plan.ready {
            return Some(Proposal::new(&inventory, planned));
        }
        let blockers: Vec<_> = blockers(&planned.plan).cloned().collect();
        let codes: Vec<_> = blockers.iter().map(|finding| finding.code.as_str()).collect();
        self.halt(Halted { reason: format!("blocked by {}", codes.join(", ")), blockers }).await
    }

    async fn halt(&self, halted: Halted) -> Option<Proposal> {
        self.commit(Event::Halted(halted)).await;
        None
    }
}

/// The queues that a further pass would take. None before the first, whose options choose them.
fn left_to_move(state: &RunState) -> Option<Vec<String>> {
    let (first, migrated) = (state.passes.first()?, state.migrated());
    let chosen = first.moves.iter().filter(|queue| !queue.is_rebuild()).map(|queue| queue.plan.queue.as_str());
    let forward = state.direction() == Direction::Forward;
    Some(chosen.filter(|queue| migrated.contains_key(queue) != forward).map(Into::into).collect())
}
