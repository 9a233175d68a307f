//! Builds the programs under test.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::install::{cached, run};

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Asking for examples turns on dev-dependencies: that adds the failpoints, and resolves every feature as
/// `cargo test --workspace` does, so no dependency is compiled twice.
const WITH_FAILPOINTS: [&str; 6] = ["--workspace", "--bin", "quorate", "--bin", "quorate-agent", "--examples"];

/// Where `quorate` and `quorate-agent` are.
#[derive(Clone)]
pub struct Binaries {
    pub quorate: PathBuf,
    pub agent: PathBuf,
}

impl Binaries {
    /// A development build with failpoints.
    pub fn with_failpoints() -> Result<Self> {
        Self::build(WORKSPACE.as_ref(), &WITH_FAILPOINTS)
    }

    /// The same of an earlier commit of this repository. It is built on first use, and kept in the cache.
    pub fn of_commit(commit: &str) -> Result<Self> {
        let directory = cached(&format!("quorate-{commit}"), |_, directory| {
            // Beside the directory, so that a build that was cut short goes on where it was.
            let source = directory.with_extension("source");
            let archive = source.join("source.tar");
            fs::create_dir_all(&source)?;
            run(Command::new("git").current_dir(WORKSPACE).args(["archive", "--output"]).arg(&archive).arg(commit))
                .with_context(|| {
                    format!("cannot get commit {commit}; in a shallow clone, run `git fetch --unshallow`")
                })?;
            run(Command::new("tar").current_dir(&source).arg("-xf").arg(&archive))?;
            // With a target directory from the environment, it would overwrite today's programs.
            let built =
                Self::build(&source, &[&WITH_FAILPOINTS[..], &["--locked", "--target-dir", "target"]].concat())?;
            fs::create_dir(directory)?;
            fs::rename(built.quorate, directory.join("quorate"))?;
            fs::rename(built.agent, directory.join("quorate-agent"))?;
            Ok(fs::remove_dir_all(source)?)
        })?;
        Self::in_directory(&directory)
    }

    /// The binaries in `prebuilt`, or else the release build that users get.
    pub fn release_or(prebuilt: Option<&Path>) -> Result<Self> {
        prebuilt.map_or_else(|| Self::build(WORKSPACE.as_ref(), &["--release"]), Self::in_directory)
    }

    pub fn in_directory(directory: &Path) -> Result<Self> {
        let find = |name| {
            directory.join(name).canonicalize().with_context(|| format!("{} holds no {name}", directory.display()))
        };
        Ok(Self { quorate: find("quorate")?, agent: find("quorate-agent")? })
    }

    fn build(workspace: &Path, arguments: &[&str]) -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(workspace);
        cargo.args(["build", "--message-format=json-render-diagnostics"]).args(arguments);
        // Cargo set these for this process, and a build script that watches them would run again.
        for (name, _) in env::vars_os() {
            if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                cargo.env_remove(name);
            }
        }
        let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
        ensure!(output.status.success(), "Quorate does not build");
        let quorate = serde_json::Deserializer::from_slice(&output.stdout)
            .into_iter::<Value>()
            .filter_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)))
            .find(|executable| executable.ends_with("quorate"))
            .context("cargo built no quorate")?;
        Self::in_directory(&quorate.with_file_name(""))
    }
}
