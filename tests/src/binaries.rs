//! Builds the programs under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Where `quorate` and `quorate-agent` are.
#[derive(Clone)]
pub struct Binaries {
    pub quorate: PathBuf,
    pub agent: PathBuf,
}

impl Binaries {
    /// A development build with failpoints.
    pub fn with_failpoints() -> Result<Self> {
        // Asking for examples turns on dev-dependencies: that adds the failpoints, and resolves every feature as
        // `cargo test --workspace` does, so no dependency is compiled twice.
        Self::build(&["--workspace", "--bin", "quorate", "--bin", "quorate-agent", "--examples"])
    }

    /// The binaries in `prebuilt`, or else the release build that users get.
    pub fn release_or(prebuilt: Option<&Path>) -> Result<Self> {
        prebuilt.map_or_else(|| Self::build(&["--release"]), Self::in_directory)
    }

    pub fn in_directory(directory: &Path) -> Result<Self> {
        let find = |name| {
            directory.join(name).canonicalize().with_context(|| format!("{} holds no {name}", directory.display()))
        };
        Ok(Self { quorate: find("quorate")?, agent: find("quorate-agent")? })
    }

    fn build(arguments: &[&str]) -> Result<Self> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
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
