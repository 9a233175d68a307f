//! Runs commands as an operator would.

use std::fmt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::sandbox::Program;
use crate::wait::patience;

/// One of Quorate's programs, set up to reach its cluster.
#[derive(Clone)]
pub struct Cli(pub(crate) Program);

impl Cli {
    pub fn env(self, name: &str, value: impl ToString) -> Self {
        Self(self.0.env(name, value))
    }

    /// For a test that needs the process itself, or its terminal.
    pub fn command(&self) -> Command {
        self.0.command()
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<Outcome> {
        Outcome::of(self.command(), arguments).await
    }
}

/// What a command did.
pub struct Outcome {
    pub arguments: Vec<String>,
    /// Absent when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
}

impl Outcome {
    pub(crate) async fn of(command: Command, arguments: &[&str]) -> Result<Self> {
        Self::watching(command, arguments, drop).await
    }

    /// Tells the process's id once it has started.
    pub(crate) async fn watching(command: Command, arguments: &[&str], tell: impl FnOnce(Option<u32>)) -> Result<Self> {
        let mut command = tokio::process::Command::from(command);
        command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let started = Instant::now();
        let child = command.spawn()?;
        tell(child.id());
        let output = tokio::time::timeout(patience(), child.wait_with_output())
            .await
            .with_context(|| format!("{arguments:?} did not end in {:?}", patience()))??;
        Ok(Self {
            arguments: arguments.iter().map(ToString::to_string).collect(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            took: started.elapsed(),
        })
    }

    /// Fails unless the exit code is `code`.
    pub fn exited(self, code: i32) -> Result<Self> {
        ensure!(self.code == Some(code), "expected exit code {code}, but {self}");
        Ok(self)
    }

    /// Fails unless one of the two outputs holds `text`.
    pub fn says(self, text: &str) -> Result<Self> {
        ensure!(self.stdout.contains(text) || self.stderr.contains(text), "expected {text:?}, but {self}");
        Ok(self)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("expected one JSON document, but {self}"))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { arguments, code, stdout, stderr, .. } = self;
        write!(formatter, "`{}` exited with {code:?}\n-- stdout\n{stdout}-- stderr\n{stderr}", arguments.join(" "))
    }
}
