//! Spool files: `spool/<move>/<segment>`, a format line followed by records.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use quorate_proto::failpoints;
use quorate_proto::v1::{Chunk, Disk, ScanSpoolResponse, SegmentId};

use super::record;
use crate::fault::{Fault, Result};

const FORMAT: &[u8; 16] = b"quorate spool 1\n";
/// Left free, so that the journal can still record that the disk is full.
const RESERVE_BYTES: u64 = 8 << 20;

pub fn measure_disk(path: &Path) -> io::Result<Disk> {
    let stats = rustix::fs::statvfs(path)?;
    Ok(Disk {
        path: path.display().to_string(),
        free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
        total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
    })
}

#[derive(Clone)]
pub struct Spools {
    root: Arc<Path>,
}

impl Spools {
    pub fn open(state_directory: &Path) -> io::Result<Self> {
        let root = state_directory.join("spool");
        DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
        File::open(state_directory)?.sync_all()?;
        Ok(Self { root: root.into() })
    }

    fn directory(&self, key: &str) -> Result<PathBuf> {
        let plain = key.starts_with(|first: char| first.is_ascii_alphanumeric())
            && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
        plain.then(|| self.root.join(key)).ok_or_else(|| Fault::Refused(format!("{key:?} is not a spool's name")))
    }

    pub fn holds(&self, key: &str) -> bool {
        self.directory(key).is_ok_and(|directory| directory.exists())
    }

    /// Fails, for a retry, while the disk has no room for so many bytes.
    pub fn require_room(&self, bytes: u64) -> Result<()> {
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

    pub async fn create(&self, id: &SegmentId) -> Result<SpoolFile> {
        let directory = self.directory(&id.key)?;
        let path = directory.join(id.segment.to_string());
        let created = blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
            file.write_all(FORMAT)?;
            Ok(SpoolFile { file: Arc::new(file), unsynced_directory: Some(directory) })
        });
        created.await.map_err(|error| match error.kind() {
            // An abandoned attempt took the number after this one's scan.
            ErrorKind::AlreadyExists => Fault::Unavailable("an earlier attempt is still ending".into()),
            _ => unwritable(error),
        })
    }

    /// A segment's records, unchecked. A torn tail ends them.
    pub fn read(&self, id: &SegmentId, skip: u32) -> Result<BoxStream<'static, Result<Bytes>>> {
        let path = self.directory(&id.key)?.join(id.segment.to_string());
        let records = stream::try_unfold(None, move |records: Option<Records>| {
            let path = path.clone();
            blocking(move || {
                let mut records = records.map_or_else(|| Records::open(&path, skip), Ok)?;
                Ok(records.next()?.map(|record| (record, Some(records))))
            })
        });
        Ok(records.map(|record| record.map_err(unreadable)).boxed())
    }

    pub async fn scan(&self, key: &str) -> Result<ScanSpoolResponse> {
        let directory = self.directory(key)?;
        let scanned = blocking(move || {
            let mut segments: Vec<u32> = list(&directory)?.iter().filter_map(|name| name.parse().ok()).collect();
            segments.sort_unstable();
            let mut scan = ScanSpoolResponse::default();
            for segment in segments.iter().rev() {
                scan.next_segment = scan.next_segment.max(segment.saturating_add(1));
                if scan.last.is_none() {
                    scan.last = Records::open(&directory.join(segment.to_string()), 0)?.last_sound()?;
                }
            }
            Ok(scan)
        });
        scanned.await.map_err(unreadable)
    }

    pub async fn remove(&self, key: &str) -> Result<()> {
        let directory = self.directory(key)?;
        match blocking(move || fs::remove_dir_all(directory)).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(unreadable(error)),
            _ => Ok(()),
        }
    }

    pub async fn remove_run(&self, run_id: &str) -> Result<()> {
        for key in list(&self.root).map_err(unreadable)? {
            if key.split('.').next() == Some(run_id) {
                self.remove(&key).await?;
            }
        }
        Ok(())
    }
}

/// A segment being written.
pub struct SpoolFile {
    file: Arc<File>,
    unsynced_directory: Option<PathBuf>,
}

impl SpoolFile {
    pub async fn append(&mut self, record: Bytes, sync: bool) -> Result<()> {
        let full = failpoints::fires("agent.spool.full");
        let file = self.file.clone();
        let directory = self.unsynced_directory.take_if(|_| sync);
        let appended = blocking(move || {
            let stats = rustix::fs::fstatvfs(&file)?;
            if full || stats.f_bavail.saturating_mul(stats.f_frsize) < RESERVE_BYTES {
                return Err(ErrorKind::StorageFull.into());
            }
            (&*file).write_all(&record)?;
            if sync {
                file.sync_data()?;
            }
            // A new file survives a power cut only with the entries that lead to it.
            let mut directories = directory.iter().flat_map(|directory| directory.ancestors().take(2));
            directories.try_for_each(|directory| File::open(directory)?.sync_all())
        });
        appended.await.map_err(unwritable)
    }
}

/// None when the file ends before its format line does.
struct Records(Option<File>);

impl Records {
    fn open(path: &Path, skip: u32) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut format = [0; FORMAT.len()];
        if !fill(&mut file, &mut format)? {
            return Ok(Self(None));
        }
        // Any other damage to the line is harmless: each record proves itself.
        if format != *FORMAT && format.starts_with(b"quorate spool ") && format[14].is_ascii_digit() {
            return Err(io::Error::other(format!("{} has a newer format; use a newer release", path.display())));
        }
        let mut prefix = [0; record::PREFIX_BYTES];
        for _ in 0..skip {
            match fill(&mut file, &mut prefix)?.then(|| record::length(&prefix)).flatten() {
                Some(length) => file.seek_relative((length - prefix.len()) as i64)?,
                None => return Ok(Self(None)),
            }
        }
        Ok(Self(Some(file)))
    }

    fn next(&mut self) -> io::Result<Option<Bytes>> {
        let Some(file) = &mut self.0 else { return Ok(None) };
        let mut prefix = [0; record::PREFIX_BYTES];
        let Some(length) = fill(file, &mut prefix)?.then(|| record::length(&prefix)).flatten() else { return Ok(None) };
        let mut record = Vec::with_capacity(length);
        record.extend(prefix);
        file.take((length - prefix.len()) as u64).read_to_end(&mut record)?;
        Ok((record.len() == length).then(|| record.into()))
    }

    fn last_sound(mut self) -> io::Result<Option<Chunk>> {
        let mut last = None;
        while let Some(record) = self.next()? {
            last = record::decode(&record).map(|chunk| Chunk { frames: Bytes::new(), ..chunk }).or(last);
        }
        Ok(last)
    }
}

/// False when the file ends first.
fn fill(file: &mut File, buffer: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(buffer) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    }
}

fn list(directory: &Path) -> io::Result<Vec<String>> {
    match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect(),
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn unreadable(error: io::Error) -> Fault {
    Fault::Unavailable(format!("cannot read the spool: {error}"))
}

fn unwritable(error: io::Error) -> Fault {
    Fault::Disk(format!("cannot write the spool: {error}"))
}
