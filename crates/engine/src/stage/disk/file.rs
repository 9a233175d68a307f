//! One segment's file: a format line followed by records.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::{Fault, Result};
use quorate_proto::v1::Chunk;

use crate::failpoints;
use crate::stage::keeper::SegmentFile;
use crate::stage::record;

const FORMAT: &[u8; 16] = b"quorate spool 2\n";
/// Where the version is. Each chunk shows by its fields which of the known formats it has.
const VERSION_AT: usize = 14;
/// Left free, so that the journal can still record that the disk is full.
pub(super) const RESERVE_BYTES: u64 = 8 << 20;

/// A segment being written.
pub struct SpoolFile {
    file: Arc<File>,
    unsynced_directory: Option<PathBuf>,
}

impl SpoolFile {
    pub(super) async fn create(directory: PathBuf, segment: u32) -> Result<Self> {
        let created = blocking(move || Self::open(directory, segment, OpenOptions::new().create_new(true), 0));
        created.await.map_err(|error| match error.kind() {
            // An abandoned attempt took the number after this one's scan.
            ErrorKind::AlreadyExists => Fault::Unavailable("an earlier attempt is still ending".into()),
            _ => unwritable(error),
        })
    }

    pub(super) async fn extend(directory: PathBuf, segment: u32, after: u32) -> Result<Self> {
        let opened = blocking(move || Self::open(directory, segment, OpenOptions::new().create(true), after));
        opened.await.map_err(unwritable)
    }

    fn open(directory: PathBuf, segment: u32, options: &mut OpenOptions, after: u32) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let mut file = options.read(true).write(true).mode(0o600).open(directory.join(segment.to_string()))?;
        file.write_all(FORMAT)?;
        if !skip_records(&mut file, after)? {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(Self { file: Arc::new(file), unsynced_directory: Some(directory) })
    }
}

#[async_trait]
impl SegmentFile for SpoolFile {
    async fn append(&mut self, record: Bytes, sync: bool) -> Result<()> {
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
pub(super) struct RecordReader(Option<File>);

impl RecordReader {
    pub fn open(path: &Path, skip: u32) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut format = [0; FORMAT.len()];
        if !fill(&mut file, &mut format)? {
            return Ok(Self(None));
        }
        // Any other damage to the line is harmless: each record proves itself.
        if format.starts_with(&FORMAT[..VERSION_AT]) && (FORMAT[VERSION_AT] + 1..=b'9').contains(&format[VERSION_AT]) {
            return Err(io::Error::other(format!("{} has a newer format; use a newer release", path.display())));
        }
        Ok(Self(skip_records(&mut file, skip)?.then_some(file)))
    }

    pub fn next(&mut self) -> io::Result<Option<Bytes>> {
        let Some(file) = &mut self.0 else { return Ok(None) };
        let mut prefix = [0; record::PREFIX_BYTES];
        let Some(length) = fill(file, &mut prefix)?.then(|| record::length(&prefix)).flatten() else { return Ok(None) };
        let mut record = Vec::with_capacity(length);
        record.extend(prefix);
        file.take((length - prefix.len()) as u64).read_to_end(&mut record)?;
        Ok((record.len() == length).then(|| record.into()))
    }

    pub fn last_sound(mut self) -> io::Result<Option<Chunk>> {
        let mut last = None;
        while let Some(record) = self.next()? {
            last = record::decode(&record).map(record::without_messages).or(last);
        }
        Ok(last)
    }
}

/// False when the file has fewer.
fn skip_records(file: &mut File, records: u32) -> io::Result<bool> {
    let mut prefix = [0; record::PREFIX_BYTES];
    for _ in 0..records {
        match fill(file, &mut prefix)?.then(|| record::length(&prefix)).flatten() {
            Some(length) => file.seek_relative((length - prefix.len()) as i64)?,
            None => return Ok(false),
        }
    }
    Ok(true)
}

/// False when the file ends first.
fn fill(file: &mut File, buffer: &mut [u8]) -> io::Result<bool> {
    match file.read_exact(buffer) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    }
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn unwritable(error: io::Error) -> Fault {
    Fault::Disk(format!("cannot write the spool: {error}"))
}
