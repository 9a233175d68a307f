//! The peak resident memory of a process, in MiB. Only Linux tells.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use anyhow::Result;

use crate::{Cli, Outcome};

const POLL: Duration = Duration::from_millis(20);

pub fn peak_memory(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

impl Cli {
    /// Also gives the command's peak, as it last was before the end.
    pub async fn run_measuring_memory(&self, arguments: &[&str]) -> Result<(Outcome, Option<f64>)> {
        let (pid, mut peak) = (Cell::new(None), None);
        let mut outcome = std::pin::pin!(Outcome::watching(self.command(), arguments, |id| pid.set(id)));
        loop {
            tokio::select! {
                outcome = &mut outcome => return Ok((outcome?, peak)),
                () = tokio::time::sleep(POLL) => peak = pid.get().and_then(peak_memory).or(peak),
            }
        }
    }
}
