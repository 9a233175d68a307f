//! The steps of a move. Each works out from the broker and the stage how far an earlier try got, so it is safe to
//! repeat after any crash.

mod audit;
mod bindings;
mod clean;
mod drain;
mod evidence;
mod intake;
mod position;
mod redelivery;
mod refill;
mod swap;
pub mod transcript;
mod verify;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Instant;

use quorate_core::model::MoveRules;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Declaration, Manifest, Move, MoveEvent, Staging, Step, StepOutcome, Task};
use tokio::sync::{Mutex as AsyncMutex, watch};

pub use self::audit::Standing;
use crate::amqp::{Channel, Opening};
use crate::fault::{Fault, Result};
use crate::node::{Labels, Observation, Probe, TakeOver};
use crate::stage::{Peers, Spools, Stage, TemporaryQueue};

/// Begins the names of the exchanges that a move makes for itself.
const OWN_EXCHANGES: &str = "quorate.";

pub struct Mover {
    pub probe: Probe,
    pub spools: Spools,
    pub peers: Peers,
    labels: Labels,
    /// By move: no two steps of one move run at once.
    turns: Mutex<HashMap<String, Weak<AsyncMutex<()>>>>,
}

/// One try at one step.
struct Attempt<'a> {
    mover: &'a Mover,
    task: &'a Task,
    plan: &'a Move,
    source: &'a Declaration,
    /// The source's declaration again, when the move was refused.
    target: &'a Declaration,
    /// As last journalled.
    manifest: &'a Manifest,
    stage: Stage<'a>,
    progress: watch::Sender<u64>,
    began: Instant,
}

impl Mover {
    pub fn new(probe: Probe, spools: Spools) -> Self {
        let labels = Labels::start(probe.clone());
        Self { probe, spools, peers: Peers::default(), labels, turns: Mutex::default() }
    }

    /// Fails only if another try may do better.
    pub async fn take_step(&self, task: &Task, progress: &watch::Sender<u64>) -> Result<MoveEvent> {
        let node = self.probe.node().await?;
        let attempt = Attempt { progress: progress.clone(), ..self.attempt(task, &node)? };
        let turn = self.turn(&task.key);
        let _turn = turn.lock().await;
        attempt.conclude(match task.step() {
            Step::Drain => attempt.drain().await,
            Step::Swap => attempt.swap().await,
            Step::Refill => attempt.refill().await,
            Step::Release => attempt.release().await,
            Step::Clean => attempt.clean().await,
            Step::Unspecified => Err(Fault::Refused("the task names no step".into())),
        })
    }

    fn attempt<'a>(&'a self, task: &'a Task, node: &'a str) -> Result<Attempt<'a>> {
        let (Some(plan @ Move { source: Some(source), target: Some(target), .. }), Some(manifest)) =
            (&task.plan, &task.manifest)
        else {
            return Err(Fault::Refused("the task is incomplete".into()));
        };
        let opening = Opening { vhost: &task.vhost, key: &task.key, unrestricted: true, ledger: None };
        let temporary = TemporaryQueue { probe: &self.probe, name: &task.temporary_queue, opening };
        Ok(Attempt {
            mover: self,
            task,
            plan,
            source,
            target: if task.restoring { source } else { target },
            manifest,
            stage: Stage { task, node, spools: &self.spools, peers: &self.peers, temporary },
            progress: watch::Sender::new(0),
            began: Instant::now(),
        })
    }

    fn turn(&self, key: &str) -> Arc<AsyncMutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| turn.strong_count() > 0);
        turns.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turn = Arc::default();
            turns.insert(key.into(), Arc::downgrade(&turn));
            turn
        })
    }
}

impl Attempt<'_> {
    /// Turns the faults that another try would meet again into what the journal should say.
    fn conclude(&self, outcome: Result<Kind>) -> Result<MoveEvent> {
        let kind = match outcome {
            Ok(kind) => kind,
            Err(Fault::Refused(why) | Fault::Disk(why)) => Kind::Refused(why),
            Err(Fault::Stale(why)) => Kind::Stale(why),
            Err(Fault::Lost(why)) => Kind::Lost(why),
            Err(Fault::NotFound(why)) if self.may_have_spool() => Kind::Kept(why),
            Err(Fault::NotFound(why)) => Kind::Abandoned(why),
            Err(fault) => return Err(fault),
        };
        Ok(MoveEvent { queue: self.plan.queue.clone(), kind: Some(kind) })
    }

    fn done(&self, outcome: StepOutcome) -> Result<Kind> {
        Ok(Kind::Done(StepOutcome { step: self.task.step, ..outcome }))
    }

    fn may_have_spool(&self) -> bool {
        let in_mid_drain = self.task.step() == Step::Drain && self.task.resumed;
        self.manifest.segments.iter().any(|segment| !segment.nodes.is_empty())
            || self.mover.spools.holds(&self.task.key)
            || (in_mid_drain && self.task.staging() != Staging::Queue)
    }

    fn probe(&self) -> &Probe {
        &self.mover.probe
    }

    /// Whether the messages go back into a queue like the one that they came from.
    fn puts_back(&self) -> bool {
        self.task.restoring || self.plan.is_rebuild()
    }

    /// Whether the temporary queue may hold part of the stage.
    fn may_use_queue(&self) -> bool {
        self.task.staging() == Staging::Queue || self.task.restoring
    }

    /// The private fanout that refills a message under its own routing key, and routes it nowhere else.
    fn refill_exchange(&self) -> String {
        format!("{OWN_EXCHANGES}refill.{}", self.task.key)
    }

    /// Keeps auto-delete exchanges alive during the swap.
    fn placeholder_exchange(&self) -> String {
        format!("{OWN_EXCHANGES}hold.{}", self.task.key)
    }

    fn opening(&self) -> Opening<'_> {
        Opening { vhost: &self.task.vhost, key: &self.task.key, unrestricted: self.puts_back(), ledger: None }
    }

    async fn channel(&self) -> Result<Channel> {
        Channel::open(self.probe(), self.opening()).await
    }

    /// A request to observe the queue: with `evict`, once the move's earlier channels are gone.
    fn request(&self, evict: bool) -> TakeOver<'_> {
        let evict = evict.then_some(&*self.task.key);
        TakeOver { vhost: &self.task.vhost, queue: &self.plan.queue, evict, ..TakeOver::default() }
    }

    async fn observe(&self, request: TakeOver<'_>) -> Result<Observation> {
        let seen = self.probe().take_over(request).await?;
        self.trust(&seen).map(|()| seen)
    }

    /// Fails if what was seen may be thrown away, or if clients may be changing a queue that is taken to be still.
    fn trust(&self, seen: &Observation) -> Result<()> {
        if seen.partitioned {
            return Err(Fault::Unavailable("the cluster is partitioned: restart the nodes of one side".into()));
        }
        if seen.fenced || self.task.live { Ok(()) } else { Err(Fault::Unfenced) }
    }

    /// How many of so many messages may be missing unexplained.
    fn tolerated(&self, messages: u64) -> u64 {
        (messages as f64 * self.task.tolerance / 100.0) as u64
    }
}
