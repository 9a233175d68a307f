//! A directory, ports and a process group that do not outlive this process, however it ends.

use std::collections::HashSet;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::TOKEN;
use crate::tls::Tls;

/// Waits for its input to close, which the kernel sees to even after `kill -9`.
const REAPER: &str = r#"read -r _; kill -s KILL -- "-$1"; [ -n "$3" ] || rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;

/// Below the ephemeral range, so that no outgoing connection takes the port of a process that is restarting.
const PORTS: std::ops::Range<u16> = 16_000..32_000;

pub(crate) struct Sandbox {
    pub directory: PathBuf,
    pub tls: Option<Tls>,
    /// Does nothing but give the process group an id.
    leader: Child,
    reaper: Child,
    ports: HashSet<u16>,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("quorate-").tempdir()?.keep();
        let keep = std::env::var_os("QUORATE_TEST_KEEP").unwrap_or_default();
        if !keep.is_empty() {
            eprintln!("Keeping logs and state in {}", directory.display());
        }
        // Groups of their own keep a terminal's Ctrl-C from reaching them before they have cleaned up.
        let spawn = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let leader = spawn(&mut Command::new("cat"))?;
        let group = leader.id().to_string();
        let reaper = spawn(Command::new("sh").args(["-c", REAPER, "reaper", &group]).arg(&directory).arg(keep))?;
        Ok(Self { directory, tls: None, leader, reaper, ports: HashSet::new() })
    }

    /// How to start `program` inside the sandbox. It inherits no variable, so no proxy or credential of the user's.
    pub fn program(&self, path: impl Into<PathBuf>) -> Program {
        Program { path: path.into(), env: Vec::new(), directory: self.directory.clone(), group: self.leader.id() }
    }

    /// Gives one of Quorate's programs its credential.
    pub fn admit(&self, program: Program, role: &str) -> Program {
        match &self.tls {
            Some(tls) => tls.certify(program, role),
            None => program.env("QUORATE_TOKEN", TOKEN),
        }
    }

    pub fn scheme(&self) -> &str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn url(&self, port: u16) -> String {
        format!("{}://127.0.0.1:{port}", self.scheme())
    }

    pub fn free_port(&mut self) -> Result<u16> {
        (0..PORTS.len())
            .map(|_| rand::random_range(PORTS))
            .find(|&port| self.ports.insert(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
            .context("no loopback port is free")
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes the child's input first.
        let _ = self.reaper.wait();
        let _ = self.leader.wait();
    }
}

/// An executable with its whole environment.
#[derive(Clone)]
pub(crate) struct Program {
    path: PathBuf,
    env: Vec<(String, String)>,
    directory: PathBuf,
    group: u32,
}

impl Program {
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    /// Another executable in the same environment.
    pub fn with_path(&self, path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..self.clone() }
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.directory);
        command.process_group(self.group.cast_signed()).stdin(Stdio::null());
        command
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn even_a_grandchild_ends_with_the_sandbox() {
        let sandbox = Sandbox::new().unwrap();
        let mut shell = sandbox.program("/bin/sh").command();
        let mut child = shell.args(["-c", "(sleep 20; echo survived) &"]).stdout(Stdio::piped()).spawn().unwrap();
        assert!(child.wait().unwrap().success());
        drop(sandbox);
        let mut output = String::new();
        child.stdout.unwrap().read_to_string(&mut output).unwrap();
        assert_eq!(output, "");
    }
}
