//! Which journals are still needed, and removing the others.
//!
//! A pruned run leaves one row behind. Without it, the copy of an agent that missed the run's end and came back much
//! later would pass for an unfinished run.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use prost::Message;
use quorate_core::journal::RunState;
use quorate_proto::v1::{Entry, JournalHead};
use rusqlite::{Connection, OptionalExtension, params};

use super::{Store, StoreError};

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

impl Store {
    pub fn retention(&self, now: SystemTime) -> Result<Retention, StoreError> {
        let directory = self.directory.join("spool");
        let names = match fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listing => listing.and_then(|spools| spools.map(|spool| Ok(spool?.file_name())).collect()),
        };
        let names = names.map_err(|error| StoreError::Directory(directory, error))?;
        let spooled_runs = names.iter().filter_map(|name| Some(name.to_str()?.split_once('.')?.0.to_owned())).collect();
        Ok(Retention { now, spooled_runs, judged: 0, undoable: HashSet::new() })
    }

    /// For an agent. A coordinator must wait for its agents, or it would fetch from them what it has just pruned.
    pub async fn keep_pruning(self) {
        loop {
            if let Err(error) = self.prune(SystemTime::now()).await {
                tracing::warn!("cannot prune journals: {error}");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    pub(super) async fn prune(&self, now: SystemTime) -> Result<(), StoreError> {
        let mut retention = self.retention(now)?;
        for head in self.heads().await?.into_iter().rev() {
            match self.read(&head.run_id).await {
                Ok(entries) if !retention.keeps(&RunState::replay(&entries)) => self.forget(head).await?,
                // Nobody can tell whether a damaged one has ended.
                Ok(_) | Err(StoreError::Damaged(..)) => {}
                Err(other) => return Err(other),
            }
        }
        Ok(())
    }

    /// Removes a journal, unless it has grown since it had this head.
    pub async fn forget(&self, head: JournalHead) -> Result<(), StoreError> {
        self.with(move |connection| {
            let transaction = connection.transaction()?;
            let (run, key) = (&head.run_id, params![head.run_id, head.epoch, head.length]);
            if transaction.execute("DELETE FROM heads WHERE run = ? AND epoch = ? AND length = ?", key)? > 0 {
                let last = "SELECT ?1, ?2, ?3, checksum FROM entries WHERE run = ?1 AND position = ?3 - 1";
                transaction.execute(&format!("REPLACE INTO pruned {last}"), key)?;
                transaction.execute("DELETE FROM entries WHERE run = ?", [run])?;
                tracing::info!(run, "pruned the journal");
            }
            Ok(transaction.commit()?)
        })
        .await
    }

    /// Whether the run was pruned here with this head or a later one.
    pub async fn has_pruned(&self, head: &JournalHead) -> Result<bool, StoreError> {
        let head = head.clone();
        self.with(move |connection| {
            let mut query =
                connection.prepare_cached("SELECT 1 FROM pruned WHERE run = ? AND (epoch, length) >= (?, ?)")?;
            Ok(query.exists(params![head.run_id, head.epoch, head.length])?)
        })
        .await
    }
}

/// Lets a pruned journal be written again, as for a rollback, but only by a copy that holds its end.
pub(super) fn revive(connection: &Connection, run: &str, entries: &[Entry]) -> Result<(), StoreError> {
    let mut query = connection.prepare_cached("SELECT length - 1, checksum FROM pruned WHERE run = ?")?;
    let end: Option<(usize, u32)> = query.query_row([run], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
    let Some((position, checksum)) = end else { return Ok(()) };
    if entries.get(position).is_none_or(|entry| crc32fast::hash(&entry.encode_to_vec()) != checksum) {
        return Err(StoreError::Pruned(run.into()));
    }
    Ok(connection.execute("DELETE FROM pruned WHERE run = ?", [run]).map(drop)?)
}
