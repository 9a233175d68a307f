//! Journals on disk, in SQLite, with a checksum on every entry.

mod pruning;
#[cfg(test)]
mod tests;

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use prost::Message;
use quorate_core::journal::summary;
use quorate_proto::v1::{Entry, JournalHead};
use rusqlite::{Connection, OptionalExtension, params};

/// Raise it also when entries gain a meaning that an earlier release would misread.
const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;

/// Each takes a journal from the format of its position to the next. Format 0 is an empty file.
const MIGRATIONS: [&str; 2] = [
    "
    CREATE TABLE entries (
        run TEXT NOT NULL, position INTEGER NOT NULL, epoch INTEGER NOT NULL,
        summary TEXT NOT NULL, entry BLOB NOT NULL, checksum INTEGER NOT NULL,
        PRIMARY KEY (run, position));
    CREATE TABLE heads (run TEXT PRIMARY KEY, epoch INTEGER NOT NULL, length INTEGER NOT NULL);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);",
    "CREATE TABLE pruned (
        run TEXT PRIMARY KEY, epoch INTEGER NOT NULL, length INTEGER NOT NULL, checksum INTEGER NOT NULL);",
];

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state directory {0}: {1}")]
    Directory(PathBuf, std::io::Error),
    #[error("another process is using the state directory {0}; stop it, or give this one its own --state-dir")]
    InUse(PathBuf),
    #[error("the journal has format {0}, and this release reads only up to {FORMAT_VERSION}; use a newer release")]
    Version(u32),
    #[error("entry {1} of run {0} is damaged in the journal")]
    Damaged(String, usize),
    #[error("the journal of run {0} ends before position {1}")]
    Gap(String, u64),
    #[error("the journal of run {0} has been continued under a later lease")]
    Superseded(String),
    #[error("run {0} ended long ago and its journal was pruned; this copy does not continue it")]
    Pruned(String),
    #[error("the journal failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("the process is stopping")]
    Stopping(#[from] tokio::task::JoinError),
}

/// The journals and settings of one process. Every write is durable when it returns.
#[derive(Clone)]
pub struct Store {
    connection: Arc<Mutex<Connection>>,
    directory: Arc<Path>,
    _lock: Arc<File>,
}

impl Store {
    /// Creates what is missing, for the owner alone, and keeps other processes out of the directory.
    pub fn open(directory: &Path) -> Result<Self, StoreError> {
        let unusable = |error| StoreError::Directory(directory.into(), error);
        let create = |path: &Path| OpenOptions::new().create(true).append(true).mode(0o600).open(path);
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unusable)?;
        let lock = create(&directory.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(directory.into()),
            TryLockError::Error(error) => unusable(error),
        })?;

        let path = directory.join("journal.sqlite");
        create(&path).map_err(unusable)?;
        let connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let steps = MIGRATIONS.get(format as usize..).ok_or(StoreError::Version(format))?.concat();
        if !steps.is_empty() {
            connection.execute_batch(&format!("BEGIN; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))?;
        }
        Ok(Self { connection: Arc::new(Mutex::new(connection)), directory: directory.into(), _lock: Arc::new(lock) })
    }

    /// Oldest run first.
    pub async fn heads(&self) -> Result<Vec<JournalHead>, StoreError> {
        self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT run, epoch, length FROM heads ORDER BY run")?;
            let heads = query.query_map([], |row| {
                Ok(JournalHead { run_id: row.get(0)?, epoch: row.get(1)?, length: row.get(2)? })
            })?;
            Ok(heads.collect::<Result<_, _>>()?)
        })
        .await
    }

    pub async fn read(&self, run: &str) -> Result<Vec<Entry>, StoreError> {
        let run = run.to_owned();
        self.with(move |connection| {
            let mut query =
                connection.prepare("SELECT entry, checksum FROM entries WHERE run = ? ORDER BY position")?;
            let rows = query.query_map([&run], |row| Ok((row.get::<_, Vec<u8>>(0)?, row.get::<_, u32>(1)?)))?;
            rows.enumerate()
                .map(|(position, row)| {
                    let (bytes, checksum) = row?;
                    let entry = Entry::decode(&*bytes).ok().filter(|_| crc32fast::hash(&bytes) == checksum);
                    entry.ok_or_else(|| StoreError::Damaged(run.clone(), position))
                })
                .collect()
        })
        .await
    }

    /// Replaces everything from `position` on, atomically.
    pub async fn write(&self, run: &str, position: u64, entries: Vec<Entry>) -> Result<(), StoreError> {
        let run = run.to_owned();
        self.with(move |connection| {
            let Some(last) = entries.last() else { return Ok(()) };
            let transaction = connection.transaction()?;
            let end = position + entries.len() as u64;
            let head: Option<(u64, u64)> = transaction
                .prepare_cached("SELECT epoch, length FROM heads WHERE run = ?")?
                .query_row([&run], |row| Ok((row.get(0)?, row.get(1)?)))
                .optional()?;
            match head.unwrap_or_default() {
                (epoch, _) if epoch > last.epoch => return Err(StoreError::Superseded(run)),
                // One lease has one writer, so this is a repeat that arrived late.
                (epoch, length) if epoch == last.epoch && length >= end => return Ok(()),
                (_, length) if length < position => return Err(StoreError::Gap(run, position)),
                _ => {}
            }
            if head.is_none() {
                pruning::revive(&transaction, &run, &entries)?;
            }
            transaction
                .prepare_cached("DELETE FROM entries WHERE run = ? AND position >= ?")?
                .execute(params![run, position])?;
            for (position, entry) in (position..).zip(&entries) {
                let bytes = entry.encode_to_vec();
                transaction.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)")?.execute(params![
                    run,
                    position,
                    entry.epoch,
                    summary(entry),
                    bytes,
                    crc32fast::hash(&bytes)
                ])?;
            }
            transaction
                .prepare_cached("REPLACE INTO heads VALUES (?, ?, ?)")?
                .execute(params![run, last.epoch, end])?;
            Ok(transaction.commit()?)
        })
        .await
    }

    /// Lets a sound copy of a damaged journal be written over it.
    pub async fn disown(&self, run: &str) -> Result<(), StoreError> {
        let run = run.to_owned();
        self.with(move |connection| Ok(connection.execute("DELETE FROM heads WHERE run = ?", [run]).map(drop)?)).await
    }

    pub async fn setting(&self, name: &'static str) -> Result<Option<String>, StoreError> {
        self.with(move |connection| {
            let value = connection.query_row("SELECT value FROM settings WHERE name = ?", [name], |row| row.get(0));
            Ok(value.optional()?)
        })
        .await
    }

    pub async fn set(&self, name: &'static str, value: String) -> Result<(), StoreError> {
        self.with(move |connection| {
            connection.execute("REPLACE INTO settings VALUES (?, ?)", params![name, value])?;
            Ok(())
        })
        .await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let connection = self.connection.clone();
        tokio::task::spawn_blocking(move || work(&mut connection.lock().unwrap_or_else(PoisonError::into_inner)))
            .await?
    }
}
