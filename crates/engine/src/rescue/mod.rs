//! The last resort: finishing a run from one agent's own journal, with no coordinator.
//!
//! The steps are a coordinator's, and so is the executor. Each is tried once, and none trusts the journal to be whole,
//! since this agent may have missed its last entries.

mod guards;
mod refill;
mod reopen;
mod show;

use std::sync::Arc;

use quorate_core::journal::{MoveState, RunState};
use quorate_core::task::Task;
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Authority, Marker};

pub use self::refill::refill;
pub use self::reopen::reopen;
pub use self::show::show;
use crate::broker::Place;
use crate::clock::Clock;
use crate::executor::Local;
use crate::run::{EPOCH_LEAP, RunLog, steps};
use crate::store::Journals;

/// The run that is unfinished, or else the latest.
pub async fn remembered_run(store: Arc<dyn Journals>, clock: Clock) -> Result<RunLog> {
    let mut found = None;
    for head in store.heads().await?.into_iter().rev() {
        let entries = store.read(&head.run_id).await?;
        let log = RunLog::new(head.run_id, store.clone(), clock, entries);
        if found.is_none() || log.read(RunState::is_unfinished) {
            found = Some(log);
        }
    }
    found.ok_or_else(|| Fault::Refused("this agent remembers no run: check --state-dir".into()))
}

pub struct Rescue<'a> {
    log: &'a RunLog,
    executor: &'a Local,
    authority: Authority,
    /// Later than the coordinator's, so that one that comes back takes this journal over its own.
    epoch: u64,
}

impl<'a> Rescue<'a> {
    pub async fn begin(log: &'a RunLog, executor: &'a Local) -> Self {
        let epoch = log.head().0 + EPOCH_LEAP;
        log.enter_epoch(epoch);
        Self { log, executor, authority: executor.seize().await, epoch }
    }

    async fn observe(&self, task: &Task) -> Result<Observation> {
        let at = Place { vhost: &task.vhost, queue: &task.plan.queue, key: "" };
        self.executor.tools().broker.observe(at.look()).await
    }

    /// Only a majority of the journals need have heard of the fence, and a coordinator lifts none that its own lacks.
    fn note_fence(&self) {
        if self.log.read(|state| state.passes.last().is_some_and(|pass| pass.fenced_at.is_none())) {
            self.log.append(Event::Marker(Marker::Fencing.into()));
        }
    }

    fn moving(&self, queue: &str) -> Result<MoveState> {
        self.log.read(|state| state.moving(queue).cloned()).ok_or_else(|| steps::unknown(self.log, queue))
    }
}
