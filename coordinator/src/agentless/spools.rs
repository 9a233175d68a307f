//! Spools in this machine's state directory. There is one copy, so a run that uses them is tied to that directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::journal::RunState;
use quorate_core::{Fault, Reason, Refusal, Result};
use quorate_engine::stage::{DiskSpools, Keeper, Peers, Records, SegmentFile, Spools};
use quorate_proto::v1::{ScanSpoolResponse, SegmentId, Staging};

pub struct OwnSpools {
    state_directory: PathBuf,
    disk: Arc<DiskSpools>,
}

impl OwnSpools {
    pub fn new(state_directory: PathBuf) -> Self {
        Self { disk: Arc::new(DiskSpools::at(&state_directory)), state_directory }
    }

    /// Creates the directory. A run that stages in queues can do without it.
    pub fn prepare(&self, staging: Staging) -> std::result::Result<(), Refusal> {
        match DiskSpools::open(&self.state_directory) {
            Err(error) if staging == Staging::Spool => Err(self.unusable(&error)),
            _ => Ok(()),
        }
    }

    /// Marks the directory as the run's, before any message is in it. The run's last sweep removes the mark.
    pub fn mark(&self, run: &RunState) -> std::result::Result<(), Refusal> {
        self.prepare(run.options.staging())?;
        match run.options.staging() {
            Staging::Spool => fs::create_dir_all(self.mark_of(run.id())).map_err(|error| self.unusable(&error)),
            _ => Ok(()),
        }
    }

    /// Refuses a run whose messages may be in another directory: here it would take them for lost.
    pub fn require(&self, run: &RunState) -> std::result::Result<(), Refusal> {
        let is_about_to_spool = run.stopped.is_none() && run.wanted.is_some();
        let may_have_spools = is_about_to_spool || run.open_pass().is_some() || !run.kept_stages().is_empty();
        if run.options.staging() != Staging::Spool || !may_have_spools {
            return Ok(());
        }
        let keys = self.disk.keys().map_err(|fault| self.unusable(&fault))?;
        if keys.iter().any(|key| key.split('.').next() == Some(run.id())) {
            return Ok(());
        }
        Err(Reason::WrongRunState.because(format!(
            "run {} keeps its messages in spools, and they are not in {}: give the --state-dir that it last had, or a \
             copy of that; only if that is lost for good, create the directory {} to go on without those messages",
            run.id(),
            self.state_directory.display(),
            self.mark_of(run.id()).display()
        )))
    }

    fn mark_of(&self, run: &str) -> PathBuf {
        self.disk.root().join(format!("{run}.here"))
    }

    fn unusable(&self, cause: &dyn std::error::Error) -> Refusal {
        let directory = self.state_directory.display();
        Reason::JournalFailed.because(format!("cannot use the state directory {directory}: {cause}; give --state-dir"))
    }
}

#[async_trait]
impl Keeper for OwnSpools {
    /// A run that stages in queues would turn to a spool as a last resort, of which another machine would know nothing.
    async fn create(&self, id: SegmentId, expected_bytes: u64) -> Result<Box<dyn SegmentFile>> {
        if !self.mark_of(id.key.split('.').next().unwrap_or_default()).exists() {
            return Err(Fault::Refused("the broker refuses its temporary queue, and this run has no spools".into()));
        }
        self.disk.create(id, expected_bytes).await
    }

    async fn extend(&self, id: SegmentId, after: u32) -> Result<Box<dyn SegmentFile>> {
        self.disk.extend(id, after).await
    }

    async fn read(&self, id: SegmentId, skip: u32) -> Result<Records> {
        self.disk.read(id, skip).await
    }

    async fn scan(&self, key: &str) -> Result<ScanSpoolResponse> {
        self.disk.scan(key).await
    }

    async fn trim(&self, key: &str, segments: Vec<u32>) -> Result<()> {
        self.disk.trim(key, segments).await
    }

    async fn remove(&self, key: &str) -> Result<()> {
        self.disk.remove(key).await
    }
}

impl Spools for OwnSpools {
    fn holds(&self, key: &str) -> bool {
        self.disk.holds(key)
    }

    fn require_room(&self, bytes: u64) -> Result<()> {
        self.disk.require_room(bytes)
    }

    fn keys(&self) -> Result<Vec<String>> {
        self.disk.keys()
    }
}

impl Peers for OwnSpools {
    fn learn(&self, _: &BTreeMap<String, String>) -> Result<()> {
        Ok(())
    }

    fn of(&self, _: &str) -> Result<Arc<dyn Keeper>> {
        Ok(Arc::new(SameCopy(self.disk.clone())))
    }
}

/// Another executor's copy, which is the very one that the asking executor writes, scans and removes itself.
struct SameCopy(Arc<DiskSpools>);

#[async_trait]
impl Keeper for SameCopy {
    async fn create(&self, _: SegmentId, _: u64) -> Result<Box<dyn SegmentFile>> {
        Ok(Box::new(Self(self.0.clone())))
    }

    async fn extend(&self, id: SegmentId, after: u32) -> Result<Box<dyn SegmentFile>> {
        self.0.extend(id, after).await
    }

    async fn read(&self, id: SegmentId, skip: u32) -> Result<Records> {
        self.0.read(id, skip).await
    }

    async fn scan(&self, key: &str) -> Result<ScanSpoolResponse> {
        self.0.scan(key).await
    }

    async fn trim(&self, _: &str, _: Vec<u32>) -> Result<()> {
        Ok(())
    }

    async fn remove(&self, _: &str) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl SegmentFile for SameCopy {
    async fn append(&mut self, _: Bytes, _: bool) -> Result<()> {
        Ok(())
    }
}
