//! What any store of journals does.

use std::collections::HashSet;
use std::path::PathBuf;

use async_trait::async_trait;
use quorate_core::{Fault, Reason, Refusal};
use quorate_proto::v1::{Entry, JournalHead};

/// The journals and settings of one process. Every write is durable when it returns.
#[async_trait]
pub trait Journals: Send + Sync {
    /// Oldest run first.
    async fn heads(&self) -> Result<Vec<JournalHead>, StoreError>;

    async fn read(&self, run: &str) -> Result<Vec<Entry>, StoreError>;

    /// Replaces everything from `position` on, atomically, if `is_new` says so.
    async fn write(&self, run: &str, position: u64, entries: Vec<Entry>) -> Result<(), StoreError>;

    /// Lets a sound copy of a damaged journal be written over it.
    async fn disown(&self, run: &str) -> Result<(), StoreError>;

    /// Prunes a journal, unless it has grown since it had this head.
    async fn forget(&self, head: JournalHead) -> Result<(), StoreError>;

    /// Whether the run was pruned here with this head or a later one.
    async fn has_pruned(&self, head: &JournalHead) -> Result<bool, StoreError>;

    /// The runs that have spools beside these journals.
    fn spooled_runs(&self) -> Result<HashSet<String>, StoreError>;

    async fn setting(&self, name: &'static str) -> Result<Option<String>, StoreError>;

    async fn set(&self, name: &'static str, value: String) -> Result<(), StoreError>;
}

/// Whether a write changes a journal that has this last epoch and this length. One that it has not is (0, 0).
pub fn is_new(run: &str, head: (u64, u64), position: u64, entries: &[Entry]) -> Result<bool, StoreError> {
    let Some(last) = entries.last() else { return Ok(false) };
    match head {
        (epoch, _) if epoch > last.epoch => Err(StoreError::Superseded(run.into())),
        // One lease has one writer, so this is a repeat that arrived late.
        (epoch, length) if epoch == last.epoch && length >= position + entries.len() as u64 => Ok(false),
        (_, length) if length < position => Err(StoreError::Gap(run.into(), position)),
        _ => Ok(true),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot use the state directory {0}: {1}")]
    Directory(PathBuf, std::io::Error),
    #[error("another process is using the state directory {0}; stop it, or give this one its own --state-dir")]
    InUse(PathBuf),
    #[error("the journal has format {0}, and this release reads only up to {1}; use a newer release")]
    Version(u32, u32),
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
    /// A store that is not on this machine says itself what went wrong.
    #[error("{0}")]
    Elsewhere(String),
    #[error("the process is stopping")]
    Stopping(#[from] tokio::task::JoinError),
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Reason::JournalFailed.because(error)
    }
}
