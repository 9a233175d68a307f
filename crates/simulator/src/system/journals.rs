//! A process's journals and settings, which outlive it.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use quorate_engine::store::{Journals, StoreError, is_new};
use quorate_proto::v1::{Entry, JournalHead};

use crate::gate::{Call, Gate};
use crate::lock;

#[derive(Default)]
pub struct JournalDisk {
    pub runs: BTreeMap<String, Vec<Entry>>,
    settings: BTreeMap<&'static str, String>,
}

pub struct JournalAccess {
    pub disk: Arc<Mutex<JournalDisk>>,
    /// It loses nothing.
    pub gate: Arc<dyn Gate>,
}

fn head(entries: &[Entry]) -> (u64, u64) {
    (entries.last().map_or(0, |entry| entry.epoch), entries.len() as u64)
}

/// No simulated journal is damaged, or grows old enough to be pruned.
#[async_trait]
impl Journals for JournalAccess {
    async fn heads(&self) -> Result<Vec<JournalHead>, StoreError> {
        let describe = |(run, entries): (&String, &Vec<Entry>)| {
            let (epoch, length) = head(entries);
            JournalHead { run_id: run.clone(), epoch, length }
        };
        Ok(lock(&self.disk).runs.iter().map(describe).collect())
    }

    async fn read(&self, run: &str) -> Result<Vec<Entry>, StoreError> {
        Ok(lock(&self.disk).runs.get(run).cloned().unwrap_or_default())
    }

    async fn write(&self, run: &str, position: u64, entries: Vec<Entry>) -> Result<(), StoreError> {
        let call = Call { name: "store_journal", subject: "" };
        let _ = self.gate.before(call).await;
        {
            let runs = &mut lock(&self.disk).runs;
            if is_new(run, runs.get(run).map_or((0, 0), |held| head(held)), position, &entries)? {
                runs.entry(run.into()).or_default().splice(position as usize.., entries);
            }
        }
        let _ = self.gate.after(call, None).await;
        Ok(())
    }

    async fn disown(&self, run: &str) -> Result<(), StoreError> {
        lock(&self.disk).runs.remove(run);
        Ok(())
    }

    async fn forget(&self, head: JournalHead) -> Result<(), StoreError> {
        self.disown(&head.run_id).await
    }

    async fn has_pruned(&self, _: &JournalHead) -> Result<bool, StoreError> {
        Ok(false)
    }

    fn spooled_runs(&self) -> Result<HashSet<String>, StoreError> {
        Ok(HashSet::new())
    }

    async fn setting(&self, name: &'static str) -> Result<Option<String>, StoreError> {
        Ok(lock(&self.disk).settings.get(name).cloned())
    }

    async fn set(&self, name: &'static str, value: String) -> Result<(), StoreError> {
        lock(&self.disk).settings.insert(name, value);
        Ok(())
    }
}
