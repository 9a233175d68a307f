//! Journals on disk, in SQLite, with a checksum on every entry.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use prost::Message;
use quorate_core::journal::summary;
use quorate_proto::v1::{Entry, JournalHead};
use rusqlite::{Connection, OptionalExtension, params};

use super::journals::{Journals, StoreError, is_new};

/// Raise it also when entries gain a meaning that an earlier release would misread.
pub(super) const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;

/// Each takes a journal from the format of its position to the next. Format 0 is an empty file.
const MIGRATIONS: [&str; 4] = [
    "
    CREATE TABLE entries (
        run TEXT NOT NULL, position INTEGER NOT NULL, epoch INTEGER NOT NULL,
        summary TEXT NOT NULL, entry BLOB NOT NULL, checksum INTEGER NOT NULL,
        PRIMARY KEY (run, position));
    CREATE TABLE heads (run TEXT PRIMARY KEY, epoch INTEGER NOT NULL, length INTEGER NOT NULL);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);",
    "CREATE TABLE pruned (
        run TEXT PRIMARY KEY, epoch INTEGER NOT NULL, length INTEGER NOT NULL, checksum INTEGER NOT NULL);",
    // The tables stay. Entries may now hold deadlines, and bindings that are the broker's own terms.
    "",
    // A command that discards stages may now spare some.
    "",
];

pub struct Store {
    connection: Arc<Mutex<Connection>>,
    directory: Arc<Path>,
    _lock: File,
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
        let steps = MIGRATIONS.get(format as usize..).ok_or(StoreError::Version(format, FORMAT_VERSION))?;
        if !steps.is_empty() {
            let steps = steps.concat();
            connection.execute_batch(&format!("BEGIN; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))?;
        }
        Ok(Self { connection: Arc::new(Mutex::new(connection)), directory: directory.into(), _lock: lock })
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

#[async_trait]
impl Journals for Store {
    async fn heads(&self) -> Result<Vec<JournalHead>, StoreError> {
        self.with(|connection| {
            let mut query = connection.prepare_cached("SELECT run, epoch, length FROM heads ORDER BY run")?;
            let heads = query.query_map([], |row| {
                Ok(JournalHead { run_id: row.get(0)?, epoch: row.get(1)?, length: row.get(2)? })
            })?;
            Ok(heads.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn read(&self, run: &str) -> Result<Vec<Entry>, StoreError> {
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

    async fn write(&self, run: &str, position: u64, entries: Vec<Entry>) -> Result<(), StoreError> {
        let run = run.to_owned();
        self.with(move |connection| {
            let transaction = connection.transaction()?;
            let head: Option<(u64, u64)> = transaction
                .prepare_cached("SELECT epoch, length FROM heads WHERE run = ?")?
                .query_row([&run], |row| Ok((row.get(0)?, row.get(1)?)))
                .optional()?;
            let (true, Some(last)) = (is_new(&run, head.unwrap_or((0, 0)), position, &entries)?, entries.last()) else {
                return Ok(());
            };
            if head.is_none() {
                revive(&transaction, &run, &entries)?;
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
            transaction.prepare_cached("REPLACE INTO heads VALUES (?, ?, ?)")?.execute(params![
                run,
                last.epoch,
                position + entries.len() as u64
            ])?;
            Ok(transaction.commit()?)
        })
        .await
    }

    async fn disown(&self, run: &str) -> Result<(), StoreError> {
        let run = run.to_owned();
        self.with(move |connection| Ok(connection.execute("DELETE FROM heads WHERE run = ?", [run]).map(drop)?)).await
    }

    async fn setting(&self, name: &'static str) -> Result<Option<String>, StoreError> {
        self.with(move |connection| {
            let value = connection.query_row("SELECT value FROM settings WHERE name = ?", [name], |row| row.get(0));
            Ok(value.optional()?)
        })
        .await
    }

    async fn set(&self, name: &'static str, value: String) -> Result<(), StoreError> {
        self.with(move |connection| {
            connection.execute("REPLACE INTO settings VALUES (?, ?)", params![name, value])?;
            Ok(())
        })
        .await
    }

    async fn forget(&self, head: JournalHead) -> Result<(), StoreError> {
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

    async fn has_pruned(&self, head: &JournalHead) -> Result<bool, StoreError> {
        let head = head.clone();
        self.with(move |connection| {
            let mut query =
                connection.prepare_cached("SELECT 1 FROM pruned WHERE run = ? AND (epoch, length) >= (?, ?)")?;
            Ok(query.exists(params![head.run_id, head.epoch, head.length])?)
        })
        .await
    }

    fn spooled_runs(&self) -> Result<HashSet<String>, StoreError> {
        let directory = self.directory.join("spool");
        let names = match fs::read_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listing => listing.and_then(|spools| spools.map(|spool| Ok(spool?.file_name())).collect()),
        };
        let names = names.map_err(|error| StoreError::Directory(directory, error))?;
        Ok(names.iter().filter_map(|name| Some(name.to_str()?.split_once('.')?.0.to_owned())).collect())
    }
}

/// Lets a pruned journal be written again, as for a rollback, but only by a copy that holds its end.
fn revive(connection: &Connection, run: &str, entries: &[Entry]) -> Result<(), StoreError> {
    let mut query = connection.prepare_cached("SELECT length - 1, checksum FROM pruned WHERE run = ?")?;
    let end: Option<(usize, u32)> = query.query_row([run], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
    let Some((position, checksum)) = end else { return Ok(()) };
    if entries.get(position).is_none_or(|entry| crc32fast::hash(&entry.encode_to_vec()) != checksum) {
        return Err(StoreError::Pruned(run.into()));
    }
    Ok(connection.execute("DELETE FROM pruned WHERE run = ?", [run]).map(drop)?)
}
