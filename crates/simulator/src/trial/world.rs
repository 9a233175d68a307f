//! One trial's state, and the chance that rules its calls.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use super::applications::Applications;
use super::mishaps::{Cue, Mishap};
use super::record::Record;
use super::scene::Scene;
use super::tracing::Shown;
use crate::cluster::{Cluster, NODES};
use crate::dice::Dice;
use crate::lock;
use crate::system::{Fortune, Machines, Process, System};

pub struct World {
    pub scene: Scene,
    pub cluster: Cluster,
    pub machines: Arc<Machines>,
    pub fortune: Weak<dyn Fortune>,
    /// Has the operator look up from waiting for the run.
    pub alarm: Notify,
    pub course: Mutex<Course>,
}

/// Lock it before the cluster.
pub struct Course {
    pub dice: Dice,
    pub schedule: VecDeque<(Cue, Mishap)>,
    pub applications: Applications,
    pub record: Record,
    pub shown: Shown,
    /// How many things that went wrong have yet to be put right.
    pub repairs: u32,
    /// Whether the operator has Quorate's services stopped, to work by hand.
    pub by_hand: bool,
    pub lost_node: Option<usize>,
}

impl World {
    pub fn course(&self) -> MutexGuard<'_, Course> {
        lock(&self.course)
    }

    pub fn system(&self) -> System {
        let fortune = self.fortune.upgrade().expect("the trial is under way");
        let (cluster, machines) = (self.cluster.clone(), self.machines.clone());
        System { cluster, machines, fortune, thresholds: self.scene.thresholds.clone() }
    }

    pub fn note(&self, line: impl FnOnce() -> String) {
        let course = &mut *self.course();
        course.shown.update(&mut course.record, &self.cluster.state(), &self.machines);
        course.record.note(line);
    }

    /// Unless the operator has it stopped, or its machine is lost.
    pub fn start(&self, process: Process) {
        let is_wanted = {
            let course = self.course();
            !course.by_hand && course.lost_node.map(Process::Agent) != Some(process)
        };
        if is_wanted && !self.system().is_running(process) {
            self.note(|| format!("{process:?} starts"));
            self.system().start(process);
        }
    }

    pub fn start_broker(&self, node: usize) {
        if self.course().lost_node != Some(node) && !self.cluster.state().is_running(node) {
            self.note(|| format!("{} starts", NODES[node]));
            self.cluster.state().start(node);
        }
    }

    /// Puts something right after a while, which is now and then too long for a run to wait.
    pub fn repair_later(self: &Arc<Self>, course: &mut Course, repair: impl FnOnce(&World) + Send + 'static) {
        let stall = System::STALL_DEADLINE.as_millis() as u64;
        let ranges = [100..300, 100..300, 100..300, 100..1000, 100..1000, 300..3000, 300..3000, stall..3 * stall];
        let range = course.dice.pick(&ranges);
        let (wait, world) = (Duration::from_millis(course.dice.within(range)), self.clone());
        course.repairs += 1;
        tokio::spawn(async move {
            tokio::time::sleep(wait).await;
            repair(&world);
            world.course().repairs -= 1;
        });
    }
}
