//! Programs that we did not write, installed on first use and run inside a cluster's sandbox.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::install::{cached, conda, run};
use crate::{Cli, Cluster, Launch, Process};

const REQUIREMENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/requirements.txt");

pub fn grpcurl() -> Result<PathBuf> {
    Ok(conda("grpcurl", "grpcurl")?.join("bin/grpcurl"))
}

/// A Python that has the packages of `requirements.txt`.
pub fn python() -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    std::fs::read(REQUIREMENTS)?.hash(&mut hasher);
    let environment = cached(&format!("python-{:x}", hasher.finish()), |_, prefix| {
        run(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
        run(Command::new(prefix.join("bin/python")).args(["-m", "pip", "install", "--quiet", "-r", REQUIREMENTS]))
    })?;
    Ok(environment.join("bin/python"))
}

/// A program that the machine must have.
pub fn on_path(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|directory| directory.join(name));
    candidates.find(|file| file.is_file()).with_context(|| format!("this test needs {name} on the PATH"))
}

impl Cluster {
    /// Another program, in the CLI's environment.
    pub fn tool(&self, path: &Path) -> Cli {
        Cli(self.cli().0.with_path(path))
    }

    /// Starts a server that ends when it is dropped.
    pub fn start_tool(&self, name: &str, tool: Cli, flags: Launch) -> Result<Process> {
        let mut process = Process::new(self.directory().join(name), tool.0, flags);
        process.restart(&Launch::new())?;
        Ok(process)
    }
}
