//! Which journals are still needed, and removing the others.
//!
//! A pruned run leaves one row behind. Without it, the copy of an agent that missed the run's end and came back much
//! later would pass for an unfinished run.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use quorate_core::journal::RunState;

use super::journals::{Journals, StoreError};

pub(super) const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 3600);
pub(super) const NEWEST_KEPT: usize = 100;
const INTERVAL: Duration = Duration::from_secs(3600);

/// Judges runs one by one, from the newest to the oldest.
pub struct Retention {
    now: SystemTime,
    spooled_runs: HashSet<String>,
    judged: usize,
    /// The virtual hosts that have a newer run to roll back.
    undoable: HashSet<String>,
}

impl Retention {
    pub fn new(store: &dyn Journals, now: SystemTime) -> Result<Self, StoreError> {
        Ok(Self { now, spooled_runs: store.spooled_runs()?, judged: 0, undoable: HashSet::new() })
    }

    pub fn keeps(&mut self, state: &RunState) -> bool {
        self.judged += 1;
        let stopped_at = state.stopped.as_ref().and_then(|(_, at)| u64::try_from(at.as_ref()?.seconds).ok());
        let expiry = stopped_at.and_then(|at| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(at) + KEPT_FOR));
        let is_recent = self.judged <= NEWEST_KEPT || expiry.is_none_or(|expiry| self.now < expiry);
        let vhost = &state.started.vhost;
        let is_last_to_undo =
            !self.undoable.contains(vhost) && !state.migrated().is_empty() && self.undoable.insert(vhost.clone());
        is_recent || is_last_to_undo || self.may_hold_messages(state)
    }

    /// Whether the journal may be all that says where some messages are.
    fn may_hold_messages(&self, state: &RunState) -> bool {
        state.is_unfinished() || !state.kept_stages().is_empty() || self.spooled_runs.contains(state.id())
    }
}

/// For an agent. A coordinator must wait for its agents, or it would fetch from them what it has just pruned.
pub async fn keep_pruning(store: Arc<dyn Journals>) {
    loop {
        if let Err(error) = prune(&*store, SystemTime::now()).await {
            tracing::warn!("cannot prune journals: {error}");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

pub async fn prune(store: &dyn Journals, now: SystemTime) -> Result<(), StoreError> {
    let mut retention = Retention::new(store, now)?;
    for head in store.heads().await?.into_iter().rev() {
        match store.read(&head.run_id).await {
            Ok(entries) if !retention.keeps(&RunState::replay(&entries)) => store.forget(head).await?,
            // Nobody can tell whether a damaged one has ended.
            Ok(_) | Err(StoreError::Damaged(..)) => {}
            Err(other) => return Err(other),
        }
    }
    Ok(())
}
