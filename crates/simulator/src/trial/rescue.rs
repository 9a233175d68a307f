//! The operator's last resort: the agents' own commands, with no coordinator.

use std::time::Duration;

use quorate_core::Fault;
use quorate_engine::rescue::{self, Rescue};
use tokio::time::sleep;

use super::world::World;
use crate::clock;
use crate::cluster::NODES;
use crate::system::Process;

const TRIES: usize = 3;
const GROUP_ROUNDS: usize = 4;
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
enum Order<'a> {
    Refill(&'a str),
    Reopen { force: bool },
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Done,
    Refused,
    CutShort,
}

/// Tries the agents in any order, and now and then reopens before refilling. Whatever comes of it, the services start
/// again, the agents first.
pub async fn rescue(world: &World) {
    sleep(PAUSE).await;
    let (mut nodes, is_hasty, force) = {
        let dice = &mut world.course().dice;
        ([0, 1, 2], dice.percent(30), dice.percent(50))
    };
    world.course().dice.shuffle(&mut nodes);
    nodes.into_iter().for_each(|node| world.system().kill(Process::Agent(node)));

    let mut is_open = is_hasty && give(world, nodes[0], Order::Reopen { force }).await == Outcome::Done;
    let mut waiting: Vec<_> = world.scene.queues.iter().filter(|_| !is_open).map(|queue| &queue.name).collect();
    // Those of a dead-letter group wait for one another.
    for _ in 0..if world.scene.has_dead_letters() { GROUP_ROUNDS } else { 1 } {
        for queue in std::mem::take(&mut waiting) {
            if !on_any(world, &nodes, Order::Refill(queue)).await {
                waiting.push(queue);
            }
        }
    }
    for force in [false, true] {
        is_open = is_open || on_any(world, &nodes, Order::Reopen { force }).await;
    }
    world.course().record.count("Rescues", if is_open { "reopened by hand" } else { "left to the coordinator" });
    world.course().by_hand = false;
    Process::ALL.into_iter().for_each(|process| world.start(process));
}

async fn on_any(world: &World, nodes: &[usize], order: Order<'_>) -> bool {
    for &node in nodes {
        let (mut outcome, mut tries) = (give(world, node, order).await, 1);
        if outcome == Outcome::CutShort && world.course().dice.percent(40) {
            continue;
        }
        while outcome == Outcome::CutShort && tries < TRIES {
            sleep(PAUSE).await;
            (outcome, tries) = (give(world, node, order).await, tries + 1);
        }
        if outcome != Outcome::Refused {
            return outcome == Outcome::Done;
        }
    }
    false
}

async fn give(world: &World, node: usize, order: Order<'_>) -> Outcome {
    world.note(|| format!("by hand on {}: {order:?}", NODES[node]));
    let system = world.system();
    let outcome = system.by_hand(node, async |executor, journals| {
        let log = rescue::remembered_run(journals, clock::now).await?;
        let rescue = Rescue::begin(&log, executor).await;
        let outcome = match order {
            Order::Refill(queue) => rescue::refill(&rescue, queue).await,
            Order::Reopen { force } => rescue::reopen(&rescue, force).await,
        };
        world.note(|| format!("it says {outcome:?}").replace(&log.id, "RUN"));
        outcome
    });
    let outcome = match outcome.await {
        Some(Ok(_)) => Outcome::Done,
        Some(Err(Fault::Refused(_))) => return Outcome::Refused,
        Some(Err(Fault::Unavailable(why))) if why.contains("by hand: go on there") => return Outcome::Refused,
        Some(Err(_)) | None => Outcome::CutShort,
    };
    let record = &mut world.course().record;
    record.agents_used_by_hand.insert(node);
    record.was_cut_short_by_hand |= outcome == Outcome::CutShort;
    outcome
}
