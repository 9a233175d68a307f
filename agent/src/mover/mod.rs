//! The steps of a move. Each works out from the broker and the stage how far an earlier try got, so it is safe to
//! repeat after any crash.

mod drain;
mod intake;
mod position;
mod refill;
mod swap;
pub mod transcript;
mod verify;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use quorate_proto::failpoints;
use quorate_proto::v1::{Declaration, Manifest, Move, Staging, Step, StepOutcome, Task};
use tokio::sync::{Mutex as AsyncMutex, watch};

use crate::amqp::{Channel, Opening, method};
use crate::fault::{Fault, Result};
use crate::node::{Observation, Probe, TakeOver};
use crate::stage::{Peers, Spools, Stage, TemporaryQueue};

pub struct Mover {
    pub probe: Probe,
    pub spools: Spools,
    pub peers: Peers,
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
    stage: &'a Stage<'a>,
    progress: &'a watch::Sender<u64>,
}

impl Mover {
    pub fn new(probe: Probe, spools: Spools) -> Self {
        Self { probe, spools, peers: Peers::default(), turns: Mutex::default() }
    }

    pub async fn take_step(&self, task: &Task, progress: &watch::Sender<u64>) -> Result<StepOutcome> {
        let (Some(plan @ Move { source: Some(source), target: Some(target), .. }), Some(manifest)) =
            (&task.plan, &task.manifest)
        else {
            return Err(Fault::Refused("the task is incomplete".into()));
        };
        let turn = self.turn(&task.key);
        let _turn = turn.lock().await;

        let opening = Opening { vhost: &task.vhost, key: &task.key, unrestricted: true, ledger: None };
        let stage = &Stage {
            task,
            node: &self.probe.node().await?,
            spools: &self.spools,
            peers: &self.peers,
            temporary: TemporaryQueue { probe: &self.probe, name: &task.temporary_queue, opening },
        };
        let target = if task.restoring { source } else { target };
        let attempt = Attempt { mover: self, task, plan, source, target, manifest, stage, progress };
        let outcome = match task.step() {
            Step::Drain => attempt.drain().await,
            Step::Swap => attempt.swap().await,
            Step::Refill => attempt.refill().await,
            Step::Release => attempt.release().await,
            Step::Clean => attempt.clean().await,
            Step::Unspecified => Err(Fault::Refused("the task names no step".into())),
        };
        match outcome {
            Ok(outcome) => Ok(StepOutcome { step: task.step, ..outcome }),
            Err(Fault::Disk(why)) => Err(Fault::Refused(why)),
            Err(fault) => Err(fault),
        }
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

    pub async fn forget_run(&self, run_id: &str) -> Result<()> {
        self.spools.remove_run(run_id).await?;
        self.probe.forget_ledgers().await
    }
}

impl Attempt<'_> {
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
        format!("quorate.refill.{}", self.task.key)
    }

    /// Keeps auto-delete exchanges alive during the swap.
    fn placeholder_exchange(&self) -> String {
        format!("quorate.hold.{}", self.task.key)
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

    /// Fails if clients may be changing a queue that the step takes to be still.
    async fn observe(&self, request: TakeOver<'_>) -> Result<Observation> {
        let seen = self.probe().take_over(request).await?;
        if seen.fenced || self.task.live { Ok(seen) } else { Err(Fault::Unfenced) }
    }

    /// How many of so many messages may be missing unexplained.
    fn tolerated(&self, messages: u64) -> u64 {
        (messages as f64 * self.task.tolerance / 100.0) as u64
    }

    async fn clean(&self) -> Result<StepOutcome> {
        if self.manifest.keyed {
            self.channel().await?.call(&method::delete_exchange(&self.refill_exchange())).await?;
        }
        if self.task.restoring && !self.plan.fragile_exchanges.is_empty() {
            self.channel().await?.call(&method::delete_exchange(&self.placeholder_exchange())).await?;
        }
        if self.may_use_queue()
            && self.probe().observe(&self.task.vhost, &self.task.temporary_queue).await?.queue.is_some()
        {
            self.stage.temporary.delete().await?;
        }
        // What an agent that is away keeps is swept up at the end of the run.
        let keepers = self.manifest.segments.iter().flat_map(|segment| &segment.nodes);
        let keepers: std::collections::BTreeSet<_> = keepers.collect();
        let others = keepers.into_iter().filter(|&node| node != self.stage.node && self.task.nodes.contains(node));
        let remote = futures::future::join_all(others.map(|node| self.mover.peers.remove(node, &self.task.key)));
        tokio::join!(self.mover.spools.remove(&self.task.key), remote).0?;
        failpoints::crash_at("agent.clean.end");
        Ok(StepOutcome::default())
    }
}
