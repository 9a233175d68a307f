//! One try at one step: its order, and the means to carry it out.

use std::sync::Arc;

use quorate_core::model::since_1970;
use quorate_core::task::{Now, Task};
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Staging, Step, StepOutcome};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::broker::{Broker, Look, Place};
use crate::clock::Clock;
use crate::stage::{Peers, Spools, Stage, TemporaryQueue};

/// What a mover works with.
pub struct Tools {
    pub broker: Arc<dyn Broker>,
    pub spools: Arc<dyn Spools>,
    pub peers: Arc<dyn Peers>,
    pub clock: Clock,
}

pub struct Attempt<'a> {
    pub task: &'a Task,
    pub broker: &'a dyn Broker,
    /// The queue that moves.
    pub at: Place<'a>,
    pub stage: Stage<'a>,
    pub progress: watch::Sender<u64>,
    clock: Clock,
    began: Instant,
}

impl<'a> Attempt<'a> {
    pub fn new(tools: &'a Tools, task: &'a Task, node: &'a str, progress: watch::Sender<u64>) -> Self {
        let (broker, at) = (&*tools.broker, Place { vhost: &task.vhost, queue: &task.plan.queue, key: &task.key });
        let temporary = TemporaryQueue { broker, at: Place { queue: &task.temporary_queue, ..at } };
        let stage = Stage {
            key: &task.key,
            nodes: &task.nodes,
            node,
            spools: &tools.spools,
            peers: &*tools.peers,
            temporary: Some(temporary),
        };
        Self { task, broker, at, stage, progress, clock: tools.clock, began: Instant::now() }
    }

    pub fn now(&self) -> Now {
        Now { since_1970: since_1970((self.clock)()), since_the_order: self.began.elapsed() }
    }

    /// With `evict`, once the move's earlier channels are gone.
    pub fn look(&self, evict: bool) -> Look<'a> {
        Look { evict, ..self.at.look() }
    }

    pub fn look_with_bindings(&self, evict: bool) -> Look<'a> {
        Look { exchanges: Some(self.task.binding_sources()), ..self.look(evict) }
    }

    pub async fn observe(&self, look: Look<'_>) -> Result<Observation> {
        let seen = self.broker.observe(look).await?;
        self.task.trust(&seen).map(|()| seen)
    }

    pub fn done(&self, outcome: StepOutcome) -> Result<Kind> {
        Ok(Kind::Done(StepOutcome { step: self.task.step.into(), ..outcome }))
    }

    /// Turns the faults that another try would meet again into what the journal should say.
    pub fn conclude(&self, outcome: Result<Kind>) -> Result<Kind> {
        outcome.or_else(|fault| match fault {
            Fault::Refused(why) | Fault::Disk(why) => Ok(Kind::Refused(why)),
            Fault::Stale(why) => Ok(Kind::Stale(why)),
            Fault::Lost(why) => Ok(Kind::Lost(why)),
            Fault::NotFound(why) if self.may_have_spool() => Ok(Kind::Kept(why)),
            Fault::NotFound(why) => Ok(Kind::Abandoned(why)),
            passing => Err(passing),
        })
    }

    fn may_have_spool(&self) -> bool {
        let task = self.task;
        task.manifest.segments.iter().any(|segment| !segment.nodes.is_empty())
            || self.stage.spools.holds(&task.key)
            || (task.step == Step::Drain && task.is_repeat() && task.staging != Staging::Queue)
    }
}
