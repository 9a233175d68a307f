//! The last resort: finishing a run from one agent's own journal, with no coordinator.
//!
//! The steps are a coordinator's, and so is the executor. Each is tried once, and none trusts the journal to be whole,
//! since this agent may have missed its last entries.

mod refill;
mod reopen;
mod show;

use std::sync::Arc;

use quorate_core::journal::{MoveState, RunState};
use quorate_core::{Fault, Result};
use quorate_proto::v1::Authority;

pub use self::refill::refill;
pub use self::reopen::reopen;
pub use self::show::show;
use crate::clock::Clock;
use crate::executor::Local;
use crate::run::{RunLog, steps};
use crate::store::Journals;

/// Far enough that no coordinator takes a lease of the same number without having seen this journal.
const EPOCH_LEAP: u64 = 1_000_000;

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

    fn moving(&self, queue: &str) -> Result<MoveState> {
        self.log.read(|state| state.moving(queue).cloned()).ok_or_else(|| steps::unknown(self.log, queue))
    }
}
