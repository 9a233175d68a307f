//! An agent's spools, on a disk that can fill up or lose power.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use quorate_core::{Fault, Result};
use quorate_engine::stage::{Keeper, Records, SegmentFile, Spools, record};
use quorate_proto::v1::{ScanSpoolResponse, SegmentId};

use crate::dice::Dice;
use crate::gate::Gate;
use crate::lock;

#[derive(Default)]
pub struct SpoolDisk {
    /// By key and segment.
    moves: BTreeMap<String, BTreeMap<u32, File>>,
    pub full: bool,
}

#[derive(Default)]
struct File {
    records: Vec<Bytes>,
    /// How many of them are durable.
    synced: usize,
}

impl SpoolDisk {
    pub fn keys(&self) -> Vec<String> {
        self.moves.keys().cloned().collect()
    }

    /// Each file keeps what was synced, and maybe some more.
    pub fn lose_power(&mut self, dice: &mut Dice) {
        for file in self.moves.values_mut().flat_map(BTreeMap::values_mut) {
            file.synced += dice.below(file.records.len() - file.synced + 1) / 2;
            file.records.truncate(file.synced);
        }
    }
}

/// A disk as a process reaches it: its own, or a peer's over the network.
#[derive(Clone)]
pub struct SpoolAccess {
    pub disk: Arc<Mutex<SpoolDisk>>,
    pub gate: Arc<dyn Gate>,
}

impl SpoolAccess {
    async fn call<T>(
        &self,
        name: &'static str,
        key: &str,
        work: impl FnOnce(&mut SpoolDisk) -> Result<T>,
    ) -> Result<T> {
        self.gate.around(name, key, async { work(&mut lock(&self.disk)) }).await
    }
}

#[async_trait]
impl Keeper for SpoolAccess {
    async fn create(&self, id: SegmentId, expected_bytes: u64) -> Result<Box<dyn SegmentFile>> {
        self.require_room(expected_bytes)?;
        let create = |disk: &mut SpoolDisk| {
            let files = disk.moves.entry(id.key.clone()).or_default();
            if files.contains_key(&id.segment) {
                return Err(Fault::unavailable("the segment exists"));
            }
            files.insert(id.segment, File::default());
            Ok(())
        };
        self.call("create_spool", &id.key, create).await?;
        Ok(Box::new(Appender { access: self.clone(), id, position: 0 }))
    }

    async fn extend(&self, id: SegmentId, after: u32) -> Result<Box<dyn SegmentFile>> {
        let open = |disk: &mut SpoolDisk| {
            let file = disk.moves.entry(id.key.clone()).or_default().entry(id.segment).or_default();
            if file.records.len() < after as usize { Err(Fault::unavailable("the spool ends early")) } else { Ok(()) }
        };
        self.call("extend_spool", &id.key, open).await?;
        Ok(Box::new(Appender { access: self.clone(), id, position: after as usize }))
    }

    async fn read(&self, id: SegmentId, skip: u32) -> Result<Records> {
        let read = |disk: &mut SpoolDisk| {
            let file = disk.moves.get(&id.key).and_then(|files| files.get(&id.segment));
            Ok(file.ok_or_else(|| Fault::unavailable("there is no such spool"))?.records.clone())
        };
        let records = self.call("read_spool", &id.key, read).await?;
        Ok(futures::stream::iter(records.into_iter().skip(skip as usize).map(Ok)).boxed())
    }

    async fn scan(&self, key: &str) -> Result<ScanSpoolResponse> {
        let scan = |disk: &mut SpoolDisk| {
            let newest_first = || disk.moves.get(key).into_iter().flatten().rev();
            let last = newest_first().find_map(|(_, file)| record::decode(file.records.last()?));
            let next_segment = newest_first().next().map_or(0, |(segment, _)| segment + 1);
            Ok(ScanSpoolResponse { last: last.map(record::without_messages), next_segment })
        };
        self.call("scan_spool", key, scan).await
    }

    async fn trim(&self, key: &str, segments: Vec<u32>) -> Result<()> {
        let trim = |disk: &mut SpoolDisk| {
            disk.moves.get_mut(key).into_iter().for_each(|files| files.retain(|it, _| !segments.contains(it)));
            Ok(())
        };
        self.call("trim_spool", key, trim).await
    }

    async fn remove(&self, key: &str) -> Result<()> {
        let remove = |disk: &mut SpoolDisk| {
            disk.moves.remove(key);
            Ok(())
        };
        self.call("remove_spool", key, remove).await
    }
}

impl Spools for SpoolAccess {
    fn holds(&self, key: &str) -> bool {
        lock(&self.disk).moves.contains_key(key)
    }

    fn require_room(&self, _: u64) -> Result<()> {
        if lock(&self.disk).full { Err(Fault::unavailable("low disk")) } else { Ok(()) }
    }

    fn keys(&self) -> Result<Vec<String>> {
        Ok(lock(&self.disk).keys())
    }
}

struct Appender {
    access: SpoolAccess,
    id: SegmentId,
    position: usize,
}

#[async_trait]
impl SegmentFile for Appender {
    async fn append(&mut self, record: Bytes, sync: bool) -> Result<()> {
        let SegmentId { key, segment } = &self.id;
        // As with a file that is open, writing goes on after its name was removed.
        let with_file = |disk: &mut SpoolDisk, change: &mut dyn FnMut(&mut File)| match disk.full {
            true => Err(Fault::Disk("the spool's disk is full".into())),
            false => {
                disk.moves.get_mut(key).and_then(|files| files.get_mut(segment)).into_iter().for_each(change);
                Ok(())
            }
        };
        // A record that is there already is the same one.
        let write = &mut |it: &mut File| it.records.extend((it.records.len() == self.position).then(|| record.clone()));
        self.access.call("write_spool", key, |disk| with_file(disk, write)).await?;
        self.position += 1;
        if sync {
            self.access.call("sync_spool", key, |disk| with_file(disk, &mut |it| it.synced = it.records.len())).await?;
        }
        Ok(())
    }
}
