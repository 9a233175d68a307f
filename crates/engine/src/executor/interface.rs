//! What can be asked of an executor, and what it asks of its machine.

use std::path::Path;

use async_trait::async_trait;
use quorate_core::Result;
use quorate_core::task::Task;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{
    Authority, Entry, FenceChange, Inventory, LeaseRequest, ListJournalsResponse, MoveEvent, Node, NodeHealth,
    SnapshotKind,
};
use tokio::sync::watch;

/// Every call is safe to repeat. One that takes an authority fails with `NotLeased` unless that is the lease's.
#[async_trait]
pub trait Executor: Send + Sync {
    async fn report(&self) -> Result<Node>;

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory>;

    /// Which of these queues hold messages.
    async fn find_backlogs(&self, vhost: &str, queues: &[String]) -> Result<Vec<String>>;

    /// Takes, renews or ends the lease. Whether that was granted.
    async fn lease(&self, terms: LeaseRequest) -> Result<bool>;

    async fn list_journals(&self) -> Result<ListJournalsResponse>;

    async fn read_journal(&self, run: &str) -> Result<Vec<Entry>>;

    /// Replaces a journal from some position on, durably.
    async fn write_journal(&self, authority: &Authority, run: &str, position: u64, entries: Vec<Entry>) -> Result<()>;

    async fn change_fence(&self, authority: &Authority, change: &FenceChange) -> Result<()>;

    /// Fails only if another try may do better. Dropping the call cancels the step, and so does a new lease.
    /// `progress` counts the messages drained or confirmed so far.
    async fn take_step(&self, authority: &Authority, task: &Task, progress: &watch::Sender<u64>) -> Result<Kind>;

    /// One event for each task. With `impatient`, it does without the nodes that are down.
    async fn audit(&self, authority: &Authority, tasks: &[Task], impatient: bool) -> Result<Vec<MoveEvent>>;

    /// Returns the ids of those that were taken, or are in progress. Fails with `Refused` if the snapshot itself does.
    async fn snapshots(&self, kind: SnapshotKind, order: SnapshotOrder<'_>) -> Result<Vec<String>>;

    /// Removes what is left of a run's stages, but for those with these keys.
    async fn sweep(&self, authority: &Authority, run: &str, kept: &[String]) -> Result<()>;
}

#[derive(Clone, Copy)]
pub enum SnapshotOrder<'a> {
    ListUnfinished,
    /// Under this label, unless there is one.
    Take(&'a Authority, &'a str),
    Delete(&'a Authority, &'a [String]),
}

/// The machine that an executor runs on.
#[async_trait]
pub trait Machine: Send + Sync {
    /// Adds what only the machine shows: its disks, its memory and its kinds of snapshot.
    fn measure(&self, health: NodeHealth) -> NodeHealth;

    async fn unfinished_snapshots(&self, kind: SnapshotKind) -> Result<Vec<String>>;

    async fn take_snapshot(&self, kind: SnapshotKind, label: &str, node: &str, data: &Path) -> Result<Vec<String>>;

    async fn delete_snapshots(&self, kind: SnapshotKind, ids: &[String]) -> Result<()>;
}
