//! A run's own planning: for a new pass, and again behind the fence.

use std::collections::HashSet;

use quorate_core::decide::left_to_move;
use quorate_core::journal::{Direction, RunState};
use quorate_core::model::{MoveRules, halted};
use quorate_core::planner::{self, Planned, Thresholds};
use quorate_core::{Reason, Refusal, blockers};
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Halted, Inventory, Plan, Prepared, Severity, Work};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::context::Run;
use crate::cluster::{Cluster, Member};

/// What planning needs beside the run.
pub struct Planner<'a> {
    pub cluster: &'a Cluster,
    pub thresholds: &'a Thresholds,
}

/// A plan, and the entry that begins a pass with it.
pub struct Proposal {
    pub planned: Planned,
    prepared: Prepared,
}

impl Proposal {
    pub(crate) fn new(inventory: &Inventory, plan: impl FnOnce() -> Planned) -> Self {
        // A large virtual host takes seconds, in which the runtime's other tasks must go on.
        let planned = match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(plan),
            _ => plan(),
        };
        let limits = inventory.vhost.as_ref().and_then(|vhost| vhost.limits);
        let nodes = inventory.nodes.iter().map(|node| node.name.clone()).collect();
        let findings = planned.plan.findings.iter();
        let warnings = findings.filter(|finding| finding.severity() != Severity::Info).cloned().collect();
        let queues = inventory.vhost.iter().flat_map(|vhost| &vhost.queues);
        let skipped = queues.filter(|queue| planned.work.skipped.contains_key(&queue.name));
        let skipped_backlogs = skipped.filter_map(|queue| Some((queue.name.clone(), queue.depth?))).collect();
        Self { planned, prepared: Prepared { limits, nodes, work: None, warnings, skipped_backlogs } }
    }

    pub(crate) fn into_event(self) -> Event {
        Event::Prepared(Prepared { work: Some(self.planned.work), ..self.prepared })
    }
}

/// Begins the pass that is wanted, or halts the run with its blockers.
pub async fn prepare(run: &Run<'_>, planner: &Planner<'_>) {
    let nothing_left = run.log.read(|state| {
        let last = state.passes.last().filter(|_| left_to_move(state).is_some_and(|left| left.is_empty()))?;
        Some(Prepared { limits: Some(last.limits), nodes: last.nodes.clone(), ..Prepared::default() })
    });
    // It needs no plan, which a node that was given up would block.
    if let Some(prepared) = nothing_left {
        return run.journal.commit(Event::Prepared(prepared)).await;
    }
    let members = run.log.retry("plan", || planner.cluster.directory.members()).await;
    let (direction, queues) = run.log.read(|state| (state.direction(), left_to_move(state)));
    if let Some(proposal) = propose(run, planner, &members, direction, queues, false).await {
        run.journal.commit(proposal.into_event()).await;
    }
}

/// Plans the pass's queues again, since clients could change anything until now. None if that halts the run.
pub async fn plan_again(run: &Run<'_>, planner: &Planner<'_>) -> Option<Work> {
    let (direction, queues) = run.log.read(|state| {
        let pass = state.passes.last()?;
        let chosen = pass.moves.iter().filter(|queue| !queue.plan.is_rebuild() && queue.next.is_some());
        Some((pass.direction, chosen.map(|queue| queue.plan.queue.clone()).collect()))
    })?;
    Some(propose(run, planner, &members(run), direction, Some(queues), true).await?.planned.work)
}

/// Journals the limits again: an early drain can take hours, and they are the operator's until the fence.
pub async fn note_limits(run: &Run<'_>, planner: &Planner<'_>) {
    let members = members(run);
    let inventory = run.log.retry("plan", || inventory(run, planner.cluster, &members, Some(&[]))).await;
    if let Some(limits) = inventory.ok().and_then(|inventory| inventory.vhost?.limits) {
        run.log.append(Event::Limits(limits));
    }
}

fn members(run: &Run<'_>) -> Vec<Member> {
    run.log.read(RunState::live_nodes).into_iter().map(|name| Member { name, running: false }).collect()
}

/// `queues` replaces the options' own choice.
async fn propose(
    run: &Run<'_>,
    planner: &Planner<'_>,
    members: &[Member],
    direction: Direction,
    queues: Option<Vec<String>>,
    fenced: bool,
) -> Option<Proposal> {
    let awaited = queues.as_deref().filter(|_| fenced);
    let mut inventory = match run.log.retry("plan", || inventory(run, planner.cluster, members, awaited)).await {
        Ok(inventory) => inventory,
        Err(gone) => {
            run.journal.commit(halted(gone)).await;
            return None;
        }
    };
    let thresholds = &if fenced { planner.thresholds.once_admitted() } else { planner.thresholds.clone() };
    if fenced {
        // The run has been admitted, and the mirror of a node that restarts now endangers no move.
        inventory.vhost.iter_mut().flat_map(|vhost| &mut vhost.queues).for_each(|q| q.unsynchronised.clear());
    }

    let mut options = run.log.read(|state| state.options.clone());
    let present: HashSet<_> = inventory.vhost.iter().flat_map(|vhost| &vhost.queues).map(|q| &q.name).collect();
    let readable = inventory.login.is_some() && !inventory.access_refused;
    let queues = queues.map(|queues| queues.into_iter().filter(|q| !readable || present.contains(q)).collect());
    let proposal = Proposal::new(&inventory, || match (direction, queues) {
        (Direction::Back, _) => {
            let moves: Vec<_> = run.log.read(|state| state.migrated().values().map(|m| m.plan.clone()).collect());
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
    if proposal.planned.plan.ready {
        return Some(proposal);
    }
    let blockers: Vec<_> = blockers(&proposal.planned.plan).cloned().collect();
    let codes: Vec<_> = blockers.iter().map(|finding| finding.code.as_str()).collect();
    let reason = format!("blocked by {}", codes.join(", "));
    run.journal.commit(Event::Halted(Halted { reason, blockers })).await;
    None
}

/// With `awaited`, it is worth another try until every node is ready and each of those queues answers. The inner error
/// says that the virtual host is gone.
async fn inventory(
    run: &Run<'_>,
    cluster: &Cluster,
    members: &[Member],
    awaited: Option<&[String]>,
) -> Result<Result<Inventory, String>, String> {
    let (vhost, lost, fence) =
        run.log.read(|state| (state.started.vhost.clone(), state.lost_nodes.clone(), state.options.fence()));
    let mut nodes = cluster.nodes(members).await;
    if awaited.is_some() {
        nodes.retain(|node| !(lost.contains(&node.name) || node.name.is_empty()));
        if let Some(node) = nodes.iter().find(|node| !node.ready) {
            return Err(format!("{}: {}", node.name, node.problem));
        }
    }
    let inventory = match cluster.inventory(&vhost, &nodes, fence).await {
        Err(Refusal { reason: Reason::VhostNotFound, message }) => return Ok(Err(message)),
        other => other.map_err(|refusal| refusal.message)?,
    };
    let awaited: HashSet<_> = awaited.into_iter().flatten().collect();
    let mut queues = inventory.vhost.iter().flat_map(|vhost| &vhost.queues);
    match queues.find(|queue| queue.depth.is_none() && awaited.contains(&queue.name)) {
        Some(silent) => Err(format!("queue {:?} does not answer", silent.name)),
        None => Ok(Ok(inventory)),
    }
}
