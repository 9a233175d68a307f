//! The operator, who starts the run and follows the manual until it is finished or undone.

use std::sync::Arc;
use std::time::Duration;

use quorate_core::model::RunRules;
use quorate_core::{Reason, Refusal};
use quorate_proto::v1::{Command, QueueProgress, Run, RunStatus, Selection, StartRunRequest, Verb};
use tokio::time::sleep;

use super::judge::{self, Stop, Verdict};
use super::mishaps::Mishap;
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

pub async fn conduct(world: &Arc<World>) -> Verdict {
    Process::ALL.into_iter().for_each(|process| world.start(process));
    let mut stops: Vec<Stop> = Vec::new();
    // How many mishaps there had been at each stop.
    let mut mishaps = Vec::new();
    loop {
        let Some((run, queues)) = next_stop(world).await else { return judge::others(world) };
        world.note(|| format!("the run has stopped: {:?} {}", run.status(), run.error));
        world.course().record.count("Stops", format_args!("{:?}", run.status()));
        let (status, error, is_back) = (run.status(), run.error.clone(), run.rolling_back);
        let is_worth_resuming = !run.next_command.is_empty();
        stops.push(Stop { run, queues });
        if world.course().record.has(Mishap::OperatorDeletesTheVhost) && status != RunStatus::RollbackPending {
            return judge::others(world);
        }
        judge::stop(world, &stops)?;

        mishaps.push(world.course().record.mishaps.len());
        let verb = match status {
            RunStatus::Completed if world.scene.rolls_back && !is_back => Verb::Rollback,
            RunStatus::Completed | RunStatus::RollbackCompleted => return judge::end(world, &stops),
            _ if mishaps.ends_with(&[mishaps[mishaps.len() - 1]; 4]) => {
                return Err(format!("with nothing wrong any more, the run still ends {status:?}: {error}"));
            }
            // Its queues are whole and of their old type, and one differs from its plan in a way that it has told.
            RunStatus::Failed if is_back && !is_worth_resuming => return judge::end(world, &stops),
            _ if !is_worth_resuming || world.course().dice.percent(25) => Verb::Rollback,
            _ => Verb::Resume,
        };
        if error.contains("has lost its members") && status == RunStatus::RollbackPending {
            world.cluster.state().delete_dead_queues();
        }
        // Nothing is excused for this: it must have been a stage whose messages were put back.
        let discard_stages =
            error.contains("the stage is damaged") && mishaps.ends_with(&[mishaps[mishaps.len() - 1]; 2]);
        world.course().record.has_discarded |= discard_stages;
        world.note(|| format!("the operator asks for a {verb:?}"));
        world.course().record.count("Commands", format_args!("{verb:?}"));
        // One that does not get through is asked for again at the same stop.
        if !matches!(
            command(world, Command { verb: verb.into(), discard_stages, ..Command::default() }).await,
            Some(Ok(()))
        ) {
            world.note(|| "it does not get through".into());
        }
    }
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
    let is_due = |&(_, mishap): &(u64, Mishap)| mishap.kills_brokers();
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
