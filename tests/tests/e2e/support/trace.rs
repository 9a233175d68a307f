//! The agents' system calls, as strace records them: what is on disk when the broker is told to let go.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use quorate_tests::{Cluster, Launch, tool};
use tempfile::TempDir;

/// How strace prints the probe's packets: the start of an acknowledgement up to its count, and part of a deletion.
const ACKNOWLEDGEMENT: &str = r#""\x00\x00\x00\x09", iov_len=4}, {iov_base="A", iov_len=1}, {iov_base=""#;
const DELETION: &str = r#"\"if_empty\":"#;

pub struct Trace(TempDir);

#[derive(Clone, Copy, Debug)]
pub enum Release {
    /// All messages up to this one.
    Acknowledged(usize),
    Deleted,
}

/// Times are in seconds.
#[derive(Default)]
pub struct Calls {
    pub releases: Vec<(f64, Release)>,
    spools: BTreeMap<String, Spool>,
}

#[derive(Default)]
struct Spool {
    /// The end and the size of each.
    writes: Vec<(f64, usize)>,
    /// The start and the end of each.
    syncs: Vec<(f64, f64)>,
}

impl Trace {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        Ok(Self(tempfile::tempdir_in(cluster.directory())?))
    }

    /// Records a process, and delays each of its data syncs.
    pub fn launch(&self, delay_milliseconds: u32) -> Result<Launch> {
        let output = self.0.path().join("thread").display().to_string();
        let delay = format!("inject=fdatasync:delay_enter={}", delay_milliseconds * 1000);
        // A file for each thread, so that no line is cut in two; not the programs that the process starts.
        let options = ["-D", "-ff", "-b", "execve", "-qq", "-y", "-x", "-ttt", "-T", "-o", &output];
        let calls = ["-e", "trace=write,writev,sendto,fsync,fdatasync", "-e", &delay];
        Ok(Launch::new().through(tool("strace")?, &[&options[..], &calls].concat()))
    }

    pub fn read(&self) -> Result<Calls> {
        let mut calls = Calls::default();
        for file in fs::read_dir(&self.0)? {
            for line in fs::read_to_string(file?.path())?.lines() {
                calls.note(line);
            }
        }
        Ok(calls)
    }
}

impl Calls {
    /// Takes in a line of the form `START NAME(FD<PATH>, ARGUMENTS) = RESULT <SECONDS>`. None for any other.
    fn note(&mut self, line: &str) -> Option<()> {
        let (start, call) = line.split_once(' ')?;
        let (name, call) = call.split_once('(')?;
        let (path, call) = call.split_once('<')?.1.split_once('>')?;
        let (arguments, outcome) = call.rsplit_once(") = ")?;
        let (start, result): (f64, usize) = (start.parse().ok()?, outcome.split(' ').next()?.parse().ok()?);
        let end = start + outcome.rsplit_once('<')?.1.trim_end_matches('>').parse::<f64>().ok()?;

        if path.contains("/spool/") {
            let spool = self.spools.entry(path.into()).or_default();
            match name {
                "write" => spool.writes.push((end, result)),
                _ => spool.syncs.push((start, end)),
            }
        } else if let Some((_, tag)) = arguments.split_once(ACKNOWLEDGEMENT) {
            let tag = usize::from_str_radix(tag.replace(r"\x", "").get(..16)?, 16).ok()?;
            self.releases.push((start, Release::Acknowledged(tag)));
        } else if arguments.contains(DELETION) {
            self.releases.push((start, Release::Deleted));
        }
        Some(())
    }

    /// For each spool file, the bytes that a power cut at that time would have left.
    pub fn synced_bytes(&self, at: f64) -> Vec<usize> {
        let synced = |spool: &Spool| {
            let last = spool.syncs.iter().filter(|sync| sync.1 <= at).map(|sync| sync.0).fold(0.0, f64::max);
            spool.writes.iter().filter(|write| write.0 <= last).map(|write| write.1).sum()
        };
        self.spools.values().filter(|spool| !spool.writes.is_empty()).map(synced).collect()
    }
}
