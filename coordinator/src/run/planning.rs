//! A run's own planning: for a new pass, and again behind the fence.

use std::collections::HashSet;

use quorate_core::journal::{Direction, RunState};
use quorate_core::model::MoveRules;
use quorate_core::planner;
use quorate_core::planner::Planned;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Halted, Inventory, Options, Plan, Prepared, Work};
use tonic::Status;

use super::check::Proposal;
use super::driver::Driver;
use crate::cluster::Member;
use crate::error::blockers;

impl Driver<'_> {
    /// Begins the pass that is wanted, or halts the run with its blockers.
    pub async fn prepare(&self) {
        let nothing_left = self.log.read(|state| {
            let last = state.passes.last().filter(|_| left_to_move(state).is_some_and(|left| left.is_empty()))?;
            Some(Prepared { limits: Some(last.limits), nodes: last.nodes.clone(), ..Prepared::default() })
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
        let (direction, queues) = self.log.read(|state| {
            let pass = state.passes.last()?;
            let chosen = pass.moves.iter().filter(|queue| !queue.plan.is_rebuild() && queue.next.is_some());
            Some((pass.direction, chosen.map(|queue| queue.plan.queue.clone()).collect()))
        })?;
        Some(self.propose(&self.members(), direction, Some(queues), true).await?.planned.work)
    }

    /// Journals the host's limits again: an early drain can take hours, and they are its operator's until the fence.
    pub async fn note_limits(&self) {
        let (members, options) = (self.members(), self.log.read(RunState::options));
        let inventory = self.retry("plan", || self.inventory(&members, &options, Some(&[]))).await;
        if let Some(limits) = inventory.ok().and_then(|inventory| inventory.vhost?.limits) {
            self.log.append(Event::Limits(limits));
        }
    }

    fn members(&self) -> Vec<Member> {
        self.log.read(RunState::live_nodes).into_iter().map(|name| Member { name, running: false }).collect()
    }

    /// `queues` replaces the options' own choice.
    async fn propose(
        &self,
        members: &[Member],
        direction: Direction,
        queues: Option<Vec<String>>,
        fenced: bool,
    ) -> Option<Proposal> {
        let mut options = self.log.read(RunState::options);
        let awaited = queues.as_deref().filter(|_| fenced);
        let mut inventory = match self.retry("plan", || self.inventory(members, &options, awaited)).await {
            Ok(inventory) => inventory,
            Err(gone) => return self.halt(Halted { reason: gone, blockers: Vec::new() }).await,
        };
        let thresholds = &self.coordinator.settings.thresholds;
        let thresholds = &if fenced { thresholds.once_admitted() } else { thresholds.clone() };
        if fenced {
            // The run has been admitted, and the mirror of a node that restarts now endangers no move.
            inventory.vhost.iter_mut().flat_map(|vhost| &mut vhost.queues).for_each(|q| q.unsynchronised.clear());
        }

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

    /// With `awaited`, it is worth another try until every node is ready and each of those queues answers. The inner
    /// error says that the host is gone.
    async fn inventory(
        &self,
        members: &[Member],
        options: &Options,
        awaited: Option<&[String]>,
    ) -> Result<Result<Inventory, String>, Status> {
        let (vhost, lost) = self.log.read(|state| (state.started.vhost.clone(), state.lost_nodes.clone()));
        let mut nodes = self.coordinator.cluster.nodes(members).await;
        if awaited.is_some() {
            nodes.retain(|node| !(lost.contains(&node.name) || node.name.is_empty()));
            if let Some(node) = nodes.iter().find(|node| !node.ready) {
                return Err(Status::unavailable(format!("{}: {}", node.name, node.problem)));
            }
        }
        let inventory = match self.coordinator.cluster.inventory(&vhost, &nodes, options).await {
            Err(gone) if gone.code() == tonic::Code::NotFound => return Ok(Err(gone.message().into())),
            other => other?,
        };
        let awaited: HashSet<_> = awaited.unwrap_or_default().iter().collect();
        let mut queues = inventory.vhost.iter().flat_map(|vhost| &vhost.queues);
        match queues.find(|queue| queue.depth.is_none() && awaited.contains(&queue.name)) {
            Some(silent) => Err(Status::unavailable(format!("queue {:?} does not answer", silent.name))),
            None => Ok(Ok(inventory)),
        }
    }

    async fn halt(&self, halted: Halted) -> Option<Proposal> {
        self.commit(Event::Halted(halted)).await;
        None
    }
}

/// The queues that a further pass would take. None before the first, whose options choose them.
fn left_to_move(state: &RunState) -> Option<Vec<String>> {
    let (first, migrated) = (state.passes.first()?, state.migrated());
    let chosen = first.moves.iter().filter(|queue| !queue.plan.is_rebuild()).map(|queue| queue.plan.queue.as_str());
    let forward = state.direction() == Direction::Forward;
    Some(chosen.filter(|queue| migrated.contains_key(queue) != forward).map(Into::into).collect())
}
