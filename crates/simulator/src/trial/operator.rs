//! The operator, who starts the run and follows the manual until it is finished or undone.

use std::sync::Arc;
use std::time::Duration;

use quorate_core::model::RunRules;
use quorate_core::{Reason, Refusal};
use quorate_proto::v1::{Command, QueueProgress, Run, RunStatus, Selection, StartRunRequest, Verb};
use tokio::time::sleep;

use super::judge::{self, Stop, Verdict};
use super::mishaps::{Cue, Mishap};
use super::rescue::rescue;
use super::scene::VHOST;
use super::striking::strike;
use super::world::World;
use crate::cluster::NODES;
use crate::lock;
use crate::system::Process;

const POLL: Duration = Duration::from_millis(200);
/// Time enough for an idle coordinator to catch up with its agents, and they with it.
const CATCHING_UP: Duration = Duration::from_secs(7);
/// So many commands must be enough once nothing goes wrong any more.
const MAX_TRIES: usize = 3;

pub async fn conduct(world: &Arc<World>) -> Verdict {
    Process::ALL.into_iter().for_each(|process| world.start(process));
    let mut stops: Vec<Stop> = Vec::new();
    // How many mishaps there had been at each stop.
    let mut mishaps = Vec::new();
    loop {
        let Some((run, queues)) = next_stop(world).await else { return judge::others(world) };
        world.note(|| format!("the run has stopped: {:?} {}", run.status(), run.error));
        world.course().record.count("Stops", format_args!("{:?}", run.status()));
        if world.course().record.has(Mishap::OperatorDeletesTheVhost) && run.status() != RunStatus::RollbackPending {
            return judge::others(world);
        }
        stops.push(Stop { run: run.clone(), queues });
        judge::stop(world, &stops)?;

        let so_far = world.course().record.mishaps.len();
        let tries = mishaps.iter().filter(|&&then| then == so_far).count();
        mishaps.push(so_far);
        let Some(next) = next_command(world, &run, tries) else { return judge::end(world, &stops) };
        if tries == MAX_TRIES {
            return Err(format!("with nothing wrong any more, the run still ends {:?}: {}", run.status(), run.error));
        }
        world.note(|| format!("the operator asks for a {:?}", next.verb()));
        world.course().record.count("Commands", format_args!("{:?}", next.verb()));
        // One that does not get through leaves the run at the same stop.
        command(world, next).await;
    }
}

/// None once the run is finished or undone. `tries` counts the commands since the last mishap.
fn next_command(world: &World, run: &Run, tries: usize) -> Option<Command> {
    let course = &mut *world.course();
    let verb = match run.status() {
        RunStatus::Completed if world.scene.rolls_back => Verb::Rollback,
        RunStatus::Completed | RunStatus::RollbackCompleted => return None,
        // A queue has moved, and differs from its plan in a way that no resume changes.
        _ if run.next_command.is_empty() && run.rolling_back => return None,
        _ if run.next_command.is_empty() || course.dice.percent(25) => Verb::Rollback,
        _ => Verb::Resume,
    };
    // Both are what the manual or the error says to do, and the judge excuses no loss for them.
    if run.error.contains("has lost its members") && run.status() == RunStatus::RollbackPending {
        world.cluster.state().delete_dead_queues();
    }
    for full in run.kept_stages.iter().filter(|stage| stage.reason.contains("the queue is full")) {
        course.applications.consume_all(&full.queue, &world.cluster);
    }
    let discard_stages = run.error.contains("the stage is damaged") && tries > 0;
    course.record.has_discarded |= discard_stages;
    Some(Command { verb: verb.into(), discard_stages, ..Command::default() })
}

async fn command(world: &World, command: Command) -> Option<Result<(), Refusal>> {
    let command = Command { actor: "operator".into(), ..command };
    world.system().ask(async |coordinator| coordinator.command("", command).await.map(drop)).await
}

/// Waits until the run has stopped, and everything is up again. None if the virtual host went before a run began.
async fn next_stop(world: &Arc<World>) -> Option<(Run, Vec<QueueProgress>)> {
    let mut settled_after = 0;
    loop {
        if world.course().by_hand {
            rescue(world).await;
        }
        let watch = world.system();
        let watch = watch.ask(async |coordinator| {
            let log = coordinator.find("").await?;
            let lost_node = world.course().lost_node;
            let is_awaited = |node: &usize| log.read(|state| !state.lost_nodes.contains(NODES[*node]));
            if lost_node.filter(is_awaited).is_none() {
                tokio::select! {
                    biased;
                    () = log.until_stopped() => {}
                    () = world.alarm.notified() => {}
                }
            }
            Ok(log.view())
        });
        match watch.await {
            Some(Ok((run, queues))) if run.has_stopped() => {
                strike_at_the_end(world);
                replace_lost_machine(world);
                let (mishaps, is_repaired) = {
                    let course = world.course();
                    (course.record.mishaps.len(), course.repairs == 0 && !course.by_hand)
                };
                if is_repaired && mishaps == settled_after {
                    return Some((run, queues));
                } else if is_repaired {
                    settled_after = mishaps;
                    sleep(CATCHING_UP).await;
                }
            }
            Some(Ok(_)) => {
                let lost_node = world.course().lost_node;
                if let Some(node) = lost_node {
                    let without_nodes = vec![NODES[node].into()];
                    command(world, Command { verb: Verb::Resume.into(), without_nodes, ..Command::default() }).await;
                }
            }
            Some(Err(Refusal { reason: Reason::RunNotFound, .. })) if !is_journalled(world) => {
                replace_lost_machine(world);
                match start(world).await {
                    Some(Ok(())) => continue,
                    Some(Err(Refusal { reason: Reason::VhostNotFound, .. })) => return None,
                    Some(Err(refusal)) => world.note(|| format!("the run is refused: {:?}", refusal.message)),
                    None => {}
                }
            }
            Some(Err(_)) | None => {}
        }
        sleep(POLL).await;
    }
}

fn is_journalled(world: &World) -> bool {
    world.machines.journals.iter().any(|disk| !lock(disk).runs.is_empty())
}

async fn start(world: &World) -> Option<Result<(), Refusal>> {
    let request = StartRunRequest {
        selection: Some(Selection { vhosts: vec![VHOST.into()], ..Selection::default() }),
        options: Some(world.scene.options.clone()),
        ..StartRunRequest::default()
    };
    world.system().ask(async |coordinator| coordinator.start(request, "operator").await.map(drop)).await
}

/// The moment when a run reports its end is no call, and as good a time as any for brokers to die.
fn strike_at_the_end(world: &Arc<World>) {
    let course = &mut *world.course();
    let is_due = |&(_, mishap): &(Cue, Mishap)| mishap.kills_brokers();
    if let Some((_, mishap)) = course.schedule.front().copied().filter(is_due).filter(|_| course.repairs == 0) {
        course.schedule.pop_front();
        if strike(world, course, mishap, Process::Coordinator, "") {
            course.record.count("Calls at which a fault struck", "(the run's end)");
        }
    }
}

fn replace_lost_machine(world: &World) {
    let lost_node = world.course().lost_node.take();
    if let Some(node) = lost_node {
        world.start_broker(node);
        world.start(Process::Agent(node));
    }
}
