//! Where the machine's processor time goes, as Linux's `perf` samples it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use tabled::{builder::Builder, settings::Style};

const SAMPLES_A_SECOND: &str = "499";

/// A thread's name or an Erlang module's starts with one of these. The innermost frame that matches decides.
const PARTS: [(&str, &[&str]); 9] = [
    ("idle", &["swapper"]),
    ("Quorate", &["tokio", "quorate"]),
    ("Raft", &["$ra_", "$ra:", "$rabbit_fifo", "$rabbit_quorum", "$gen_statem", "$gen_batch", "$dets"]),
    ("metadata", &["$mnesia", "$rabbit_db", "$rabbit_mnesia", "$worker_pool", "$disk_log", "$rabbit_binding"]),
    ("classic queues", &["$gm", "$rabbit_mirror", "$rabbit_variable", "$rabbit_amqqueue_process", "$rabbit_msg"]),
    ("classic queues", &["$rabbit_queue_index", "$rabbit_classic", "$file_handle_cache"]),
    ("channels", &["$rabbit_channel", "$rabbit_reader", "$rabbit_writer", "$quorate_", "$amqp_", "$rabbit_shovel"]),
    ("broker's files", &["erts_dios", "erts_dirty_io", "1_dirty_io", "jbd2", "kworker"]),
    ("broker's runtime", &["erts_", "beam", "sys_"]),
];

pub struct Recording {
    perf: Child,
    file: PathBuf,
}

/// Percent of all samples, by part.
pub struct Profile(HashMap<&'static str, f64>);

impl Recording {
    pub fn start(directory: &Path, name: &str) -> Result<Self> {
        let file = directory.join(format!("{name}.data"));
        let mut perf = Command::new("perf");
        perf.args(["record", "--quiet", "--all-cpus", "-g", "-e", "cpu-clock", "-F", SAMPLES_A_SECOND, "-o"]);
        // It records for as long as `cat` has input.
        let perf = perf.arg(&file).arg("cat").stdin(Stdio::piped()).spawn().context("--profile needs perf")?;
        Ok(Self { perf, file })
    }

    pub fn stop(mut self) -> Result<Profile> {
        ensure!(self.perf.wait()?.success(), "perf could not record: it needs root");
        let script = Command::new("perf").args(["script", "-F", "comm,ip,sym", "-i"]).arg(&self.file).output()?;
        let script = String::from_utf8_lossy(&script.stdout);
        let samples: Vec<_> = script.split_terminator("\n\n").map(part_of).collect();
        let mut shares = HashMap::new();
        for part in &samples {
            *shares.entry(*part).or_default() += 100.0 / samples.len() as f64;
        }
        Ok(Profile(shares))
    }
}

/// A sample is its thread's name, and then a line for each frame.
fn part_of(sample: &str) -> &'static str {
    let mut lines = sample.trim_start().lines();
    let thread = lines.next().unwrap_or_default();
    let erlang = lines.filter_map(|frame| frame.split_whitespace().nth(1)).filter(|symbol| symbol.starts_with('$'));
    let known = |name: &str| PARTS.iter().find(|(_, starts)| starts.iter().any(|start| name.starts_with(start)));
    erlang.chain([thread]).find_map(known).map_or("other", |(part, _)| part)
}

pub fn table<'a>(profiles: impl Iterator<Item = ([String; 2], &'a Profile)>) -> String {
    let mut parts: Vec<_> = PARTS.iter().map(|(part, _)| *part).chain(["other"]).collect();
    parts.dedup();
    let mut table = Builder::from_iter([["Workload", "Contender"].iter().chain(&parts).copied()]);
    for (names, Profile(shares)) in profiles {
        let shares = parts.iter().map(|part| format!("{:.0}%", shares.get(part).unwrap_or(&0.0)));
        table.push_record(names.into_iter().chain(shares));
    }
    table.build().with(Style::markdown()).to_string()
}
