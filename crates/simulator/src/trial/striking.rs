//! Makes each mishap happen when its call comes.

use std::sync::Arc;
use std::time::Duration;

use quorate_proto::v1::{Command, Limits, Verb};

use super::mishaps::{Cue, Mishap, weight};
use super::scene::{TICKER, TICKS, VHOST};
use super::world::{Course, World};
use crate::cluster::NODES;
use crate::gate::Call;
use crate::lock;
use crate::system::{Fortune, Luck, Process, Side};

/// What an operator lifts the fence to.
const OUTSIDERS_LIMITS: Limits = Limits { max_connections: Some(777), max_queues: None };

pub struct Striker(pub Arc<World>);

impl Fortune for Striker {
    fn delay(&self) -> Duration {
        let dice = &mut self.0.course().dice;
        Duration::from_millis(match dice.below(1000) {
            0 => dice.within(100..900),
            1..20 => dice.within(5..60),
            20..400 => dice.within(1..4),
            _ => 0,
        })
    }

    fn at(&self, caller: Process, call: Call<'_>, side: Side<'_>, can_be_lost: bool) -> Luck {
        let (world, weight) = (&self.0, weight(call.name));
        let course = &mut *world.course();
        if course.dice.percent(10) {
            course.applications.act(&world.scene, &mut world.cluster.state());
        }
        if course.record.trace.is_some() {
            // A spool's name begins with the run's id, which the engine draws by itself.
            let subject = call.subject.split_once('.').map_or(call.subject, |(_, rest)| rest);
            match side {
                Side::Reply(None) if weight > 1 => course.record.note(|| format!("{caller:?} {} {subject}", call.name)),
                Side::Reply(Some(fault)) if weight > 1 => {
                    course.record.note(|| format!("{caller:?} {} {subject} FAILS: {fault}", call.name));
                }
                _ => {}
            }
            course.shown.update(&mut course.record, &world.cluster.state(), &world.machines);
        }

        let Some((cue, mishap)) = course.schedule.front_mut() else { return Luck::Arrives };
        // Either side of a named call.
        let is_met = cue.is_met_by(call.name) && (matches!(cue, Cue::Gap(_)) || course.dice.percent(50));
        let mishap = *mishap;
        if !is_met || (mishap == Mishap::RequestOrReplyIsLost && !can_be_lost) {
            return Luck::Arrives;
        }
        course.schedule.pop_front();
        let when = if matches!(side, Side::Request) { "before" } else { "after" };
        if strike(world, course, mishap, caller, call.subject) {
            course.record.note(|| format!("    that was {when} {caller:?}'s {}", call.name));
            course.record.count("Calls at which a fault struck", call.name);
        }
        if mishap == Mishap::RequestOrReplyIsLost { Luck::IsLost } else { Luck::Arrives }
    }
}

/// It mostly hits the caller's node, and the queue of the call. Returns whether there was anything to hit.
pub fn strike(world: &Arc<World>, course: &mut Course, mishap: Mishap, caller: Process, subject: &str) -> bool {
    let node = match caller {
        Process::Agent(node) if course.dice.percent(65) => node,
        _ => course.dice.below(NODES.len()),
    };
    let queues: Vec<_> = world.scene.queues.iter().filter(|queue| queue.name != TICKER).collect();
    let queue = queues.iter().copied().find(|it| it.name == subject).unwrap_or_else(|| course.dice.pick(&queues));
    let (agent, every_node, name) = (Process::Agent(node), &[0, 1, 2], &*queue.name);
    let mut blow = Blow { world, course };
    let struck = match mishap {
        Mishap::CoordinatorDies => blow.kill(&[Process::Coordinator]),
        Mishap::CoordinatorLosesItsState => blow.lose_coordinator(),
        Mishap::AgentDies => blow.kill(&[agent]),
        Mishap::AllOfQuorateDies => blow.kill(&Process::ALL),
        Mishap::RequestOrReplyIsLost => true,
        Mishap::ConnectionsBreak => blow.cut_connections(),
        Mishap::SpoolDiskFills => blow.fill_disk(node),
        Mishap::BrokerDies => blow.kill_brokers(&[node]),
        Mishap::AllBrokersDie => blow.kill_brokers(every_node),
        Mishap::MachineLosesPower => blow.cut_power(&[node]),
        Mishap::EverythingLosesPower => blow.cut_power(every_node) | blow.kill(&[Process::Coordinator]),
        Mishap::MachineIsLost => blow.lose_machine(node),
        Mishap::OperatorInterrupts => blow.interrupt(),
        Mishap::OperatorRescues => blow.stop_services(),
        Mishap::OperatorPurges => world.cluster.state().purge(VHOST, name),
        Mishap::OperatorDeletes => world.cluster.state().delete(VHOST, name),
        Mishap::OperatorRedeclares => {
            let mut state = world.cluster.state();
            let deleted = state.delete(VHOST, name);
            let declared = state.declare_queue(node, VHOST, name, &queue.settings.arguments()).is_ok();
            state.save();
            deleted || declared
        }
        // What a length limit then pushed out could not be told from a loss.
        Mishap::OperatorBinds if queue.settings.max_length.is_some() => false,
        Mishap::OperatorBinds => world.cluster.state().bind_queue(VHOST, TICKS, TICKS, name),
        Mishap::OperatorLiftsTheFence => blow.lift_fence(),
        Mishap::OperatorDeletesTheVhost => world.cluster.state().delete_vhost(VHOST),
    };
    if struck {
        course.record.note(|| format!("*** {mishap:?} (node {}, queue {name})", NODES[node]));
        course.record.count("Faults", format_args!("{mishap:?}"));
        course.record.mishaps.push((mishap, name.into()));
    }
    struck
}

struct Blow<'a> {
    world: &'a Arc<World>,
    course: &'a mut Course,
}

impl Blow<'_> {
    fn kill(&mut self, processes: &[Process]) -> bool {
        let system = self.world.system();
        let running: Vec<_> = processes.iter().copied().filter(|&process| system.is_running(process)).collect();
        for &process in &running {
            system.kill(process);
            self.world.repair_later(self.course, move |world| world.start(process));
        }
        !running.is_empty()
    }

    /// With a machine lost as well, two of the journal's four copies would be gone.
    fn lose_coordinator(&mut self) -> bool {
        let struck = !self.course.record.has(Mishap::MachineIsLost) && self.kill(&[Process::Coordinator]);
        if struck {
            *lock(&self.world.machines.journals[Process::Coordinator.index()]) = Default::default();
        }
        struck
    }

    fn cut_connections(&mut self) -> bool {
        self.world.system().cut_connections();
        true
    }

    fn fill_disk(&mut self, node: usize) -> bool {
        self.world.repair_later(self.course, move |world| lock(&world.machines.spools[node]).full = false);
        !std::mem::replace(&mut lock(&self.world.machines.spools[node]).full, true)
    }

    fn kill_brokers(&mut self, nodes: &[usize]) -> bool {
        let mut state = self.world.cluster.state();
        let running: Vec<_> = nodes.iter().copied().filter(|&node| state.is_running(node)).collect();
        state.kill(&running);
        running.iter().for_each(|&node| self.world.repair_later(self.course, move |world| world.start_broker(node)));
        !running.is_empty()
    }

    fn cut_power(&mut self, nodes: &[usize]) -> bool {
        for &node in nodes {
            self.kill(&[Process::Agent(node)]);
            lock(&self.world.machines.spools[node]).lose_power(&mut self.course.dice);
        }
        self.kill_brokers(nodes)
    }

    /// Only once, since a spool has two copies.
    fn lose_machine(&mut self, node: usize) -> bool {
        let rivals = [Mishap::MachineIsLost, Mishap::CoordinatorLosesItsState, Mishap::OperatorRescues];
        if self.course.record.any(|struck| rivals.contains(&struck)) {
            return false;
        }
        self.world.system().kill(Process::Agent(node));
        self.world.cluster.state().kill(&[node]);
        *lock(&self.world.machines.spools[node]) = Default::default();
        *lock(&self.world.machines.journals[node]) = Default::default();
        self.course.lost_node = Some(node);
        self.world.alarm.notify_one();
        true
    }

    fn interrupt(&mut self) -> bool {
        let system = self.world.system();
        let command = Command { verb: Verb::Interrupt.into(), actor: "operator".into(), ..Command::default() };
        tokio::spawn(async move { system.ask(async |it| it.command("", command).await.map(drop)).await });
        true
    }

    fn stop_services(&mut self) -> bool {
        if self.course.by_hand || self.course.record.has(Mishap::MachineIsLost) {
            return false;
        }
        self.world.system().kill(Process::Coordinator);
        self.course.by_hand = true;
        self.world.alarm.notify_one();
        true
    }

    /// Half of the time it is put back a moment later.
    fn lift_fence(&mut self) -> bool {
        let mut state = self.world.cluster.state();
        if !state.is_fenced(VHOST) {
            return false;
        }
        state.set_limits(VHOST, OUTSIDERS_LIMITS);
        (0..self.course.dice.below(8)).for_each(|_| self.course.applications.act(&self.world.scene, &mut state));
        if self.course.dice.percent(50) {
            state.set_limits(VHOST, Limits { max_connections: Some(0), max_queues: None });
        }
        true
    }
}
