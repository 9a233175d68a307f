//! An agent's spools: the directory `spool`, with a file `<move>/<segment>` for each segment.

mod file;

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::stream::{self, StreamExt};
use quorate_core::{Fault, Result};
use quorate_proto::v1::{Disk, ScanSpoolResponse, SegmentId};

use self::file::{RESERVE_BYTES, RecordReader, SpoolFile, blocking};
use super::keeper::{Keeper, Records, SegmentFile, Spools};

pub fn measure_disk(path: &Path) -> io::Result<Disk> {
    let stats = rustix::fs::statvfs(path)?;
    Ok(Disk {
        path: path.display().to_string(),
        free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
        total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
    })
}

pub struct DiskSpools {
    root: PathBuf,
}

impl DiskSpools {
    pub fn open(state_directory: &Path) -> io::Result<Self> {
        let spools = Self::at(state_directory);
        DirBuilder::new().recursive(true).mode(0o700).create(&spools.root)?;
        File::open(state_directory)?.sync_all()?;
        Ok(spools)
    }

    /// Creates nothing: it takes no spool until the directory has been opened.
    pub fn at(state_directory: &Path) -> Self {
        Self { root: state_directory.join("spool") }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn directory(&self, key: &str) -> Result<PathBuf> {
        let plain = key.starts_with(|first: char| first.is_ascii_alphanumeric())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        plain.then(|| self.root.join(key)).ok_or_else(|| Fault::Refused(format!("{key:?} is not a spool's name")))
    }
}

impl Spools for DiskSpools {
    fn keys(&self) -> Result<Vec<String>> {
        list(&self.root).map_err(unreadable)
    }

    fn holds(&self, key: &str) -> bool {
        self.directory(key).is_ok_and(|directory| directory.exists())
    }

    fn require_room(&self, bytes: u64) -> Result<()> {
        let free = measure_disk(&self.root).map_err(unreadable)?.free_bytes;
        match bytes.saturating_add(RESERVE_BYTES).checked_sub(free) {
            None | Some(0) => Ok(()),
            Some(short) => Err(Fault::Unavailable(format!(
                "low disk: free {} more under {}",
                bytesize::ByteSize(short),
                self.root.display()
            ))),
        }
    }
}

#[async_trait]
impl Keeper for DiskSpools {
    async fn create(&self, id: SegmentId, expected_bytes: u64) -> Result<Box<dyn SegmentFile>> {
        self.require_room(expected_bytes)?;
        Ok(Box::new(SpoolFile::create(self.directory(&id.key)?, id.segment).await?))
    }

    async fn extend(&self, id: SegmentId, after: u32) -> Result<Box<dyn SegmentFile>> {
        Ok(Box::new(SpoolFile::extend(self.directory(&id.key)?, id.segment, after).await?))
    }

    async fn read(&self, id: SegmentId, skip: u32) -> Result<Records> {
        let path = self.directory(&id.key)?.join(id.segment.to_string());
        let records = stream::try_unfold(None, move |records: Option<RecordReader>| {
            let path = path.clone();
            blocking(move || {
                let mut records = records.map_or_else(|| RecordReader::open(&path, skip), Ok)?;
                Ok(records.next()?.map(|record| (record, Some(records))))
            })
        });
        Ok(records.map(|record| record.map_err(unreadable)).boxed())
    }

    async fn scan(&self, key: &str) -> Result<ScanSpoolResponse> {
        let directory = self.directory(key)?;
        let scanned = blocking(move || {
            let mut segments: Vec<u32> = list(&directory)?.iter().filter_map(|name| name.parse().ok()).collect();
            segments.sort_unstable();
            let mut scan = ScanSpoolResponse::default();
            for segment in segments.iter().rev() {
                scan.next_segment = scan.next_segment.max(segment.saturating_add(1));
                if scan.last.is_none() {
                    scan.last = RecordReader::open(&directory.join(segment.to_string()), 0)?.last_sound()?;
                }
            }
            Ok(scan)
        });
        scanned.await.map_err(unreadable)
    }

    async fn remove(&self, key: &str) -> Result<()> {
        let directory = self.directory(key)?;
        match blocking(move || fs::remove_dir_all(directory)).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(unreadable(error)),
            _ => Ok(()),
        }
    }

    async fn trim(&self, key: &str, segments: Vec<u32>) -> Result<()> {
        let directory = self.directory(key)?;
        let trimmed = blocking(move || {
            let unwanted = |name: &&String| name.parse().is_ok_and(|segment| segments.contains(&segment));
            list(&directory)?.iter().filter(unwanted).try_for_each(|name| fs::remove_file(directory.join(name)))
        });
        trimmed.await.map_err(unreadable)
    }
}

fn list(directory: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect(),
    }
}

fn unreadable(error: io::Error) -> Fault {
    Fault::Unavailable(format!("cannot read the spool: {error}"))
}
