//! A long-running process that tests can kill, pause and start again.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, Signal, System};

use crate::eventually;
use crate::sandbox::Program;

const FAILPOINTS: &str = "FAILPOINTS";

/// What to add to a process's usual environment and flags.
#[derive(Clone, Default, PartialEq)]
pub struct Launch {
    env: Vec<(String, String)>,
    flags: Vec<(String, Option<String>)>,
    wrapper: Option<(PathBuf, Vec<String>)>,
}

impl Launch {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    /// Adds a flag, in place of any usual ones of that name.
    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.push((name.into(), Some(value.to_string())));
        self
    }

    /// Adds a flag that takes no value, or a subcommand.
    pub fn switch(mut self, name: &str) -> Self {
        self.flags.push((name.into(), None));
        self
    }

    /// Starts the process through another program, which must become it.
    pub fn through(self, program: PathBuf, arguments: &[&str]) -> Self {
        Self { wrapper: Some((program, arguments.iter().map(ToString::to_string).collect())), ..self }
    }

    /// Arms one failpoint. The action `return` aborts the process, and `sleep(ms)` holds it.
    pub fn failpoint(self, name: &str, action: &str) -> Self {
        self.env(FAILPOINTS, format!("{name}={action}"))
    }

    fn joined(all: &[Self]) -> Self {
        let env = all.iter().flat_map(|launch| launch.env.clone());
        let (failpoints, mut env): (Vec<_>, Vec<_>) = env.partition(|(name, _)| name == FAILPOINTS);
        let failpoints = failpoints.into_iter().map(|(_, points)| points).reduce(|all, more| format!("{all};{more}"));
        env.extend(failpoints.map(|points| (FAILPOINTS.into(), points)));
        let flags = all.iter().flat_map(|launch| launch.flags.clone()).collect();
        Self { env, flags, wrapper: all.iter().find_map(|launch| launch.wrapper.clone()) }
    }
}

pub struct Process {
    pub name: String,
    /// The process's data.
    pub directory: PathBuf,
    /// Its standard output and error, over all starts.
    pub log_file: PathBuf,
    pub(crate) program: Program,
    usual: Launch,
    /// Which of the additions are its own.
    role: usize,
    life: Arc<Mutex<Life>>,
}

/// What all the roles of a process share.
struct Life {
    child: Option<Child>,
    /// By role.
    extras: Vec<Launch>,
    log_start: usize,
}

impl Process {
    pub(crate) fn new(directory: PathBuf, program: Program, usual: Launch) -> Self {
        let name = directory.file_name().unwrap_or_default().display().to_string();
        let log_file = directory.with_extension("log");
        let life = Life { child: None, extras: vec![Launch::new()], log_start: 0 };
        Self { name, directory, log_file, program, usual, role: 0, life: Arc::new(life.into()) }
    }

    /// The same process in a further role. It runs with the additions of all of them.
    pub(crate) fn in_another_role(&self) -> Self {
        let extras = &mut self.life().extras;
        extras.push(Launch::new());
        let same = Self::new(self.directory.clone(), self.program.clone(), self.usual.clone());
        Self { role: extras.len() - 1, life: self.life.clone(), ..same }
    }

    fn life(&self) -> MutexGuard<'_, Life> {
        self.life.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts it, after a `kill -9` if it still runs. Does not wait for it to be ready.
    pub fn restart(&mut self, extra: &Launch) -> Result<()> {
        self.kill();
        let (log, mut life) = (File::options().create(true).append(true).open(&self.log_file)?, self.life());
        life.log_start = log.metadata()?.len().try_into()?;
        life.extras[self.role] = extra.clone();
        let extra = Launch::joined(&life.extras);
        let mut command = self.program.command();
        if let Some((wrapper, arguments)) = &extra.wrapper {
            let wrapped = std::mem::replace(&mut command, self.program.with_path(wrapper).command());
            command.args(arguments).arg(wrapped.get_program());
        }
        let kept = self.usual.flags.iter().filter(|(name, _)| extra.flags.iter().all(|(other, _)| other != name));
        for (name, value) in kept.chain(&extra.flags) {
            command.arg(name).args(value);
        }
        command.envs(extra.env).stdout(log.try_clone()?).stderr(log);
        life.child = Some(command.spawn().with_context(|| format!("cannot start {}", self.name))?);
        Ok(())
    }

    /// Restarts it unless it already runs with exactly `extra`.
    pub fn ensure_running(&mut self, extra: &Launch) -> Result<()> {
        if self.is_running() && self.life().extras[self.role] == *extra { self.unpause() } else { self.restart(extra) }
    }

    /// Restarts it as it last ran, but with no failpoint, if it has stopped. Says whether it had.
    pub fn revive(&mut self) -> Result<bool> {
        if self.is_running() {
            return Ok(false);
        }
        self.life().extras.iter_mut().for_each(|extra| extra.env.retain(|(name, _)| name != FAILPOINTS));
        let extra = self.life().extras[self.role].clone();
        self.restart(&extra).map(|()| true)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.life().kill();
    }

    /// `kill -9`, and the loss of its disk.
    pub fn destroy(&mut self) -> Result<()> {
        self.kill();
        if self.directory.exists() {
            fs::remove_dir_all(&self.directory)?;
        }
        Ok(())
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        signal(self.pid()?, Signal::Term)?;
        self.exited().await
    }

    pub fn pause(&self) -> Result<()> {
        signal(self.pid()?, Signal::Stop)
    }

    pub fn unpause(&self) -> Result<()> {
        signal(self.pid()?, Signal::Continue)
    }

    pub fn pid(&self) -> Result<u32> {
        self.life().child.as_ref().map(Child::id).with_context(|| format!("{} is not running", self.name))
    }

    pub fn is_running(&mut self) -> bool {
        self.life().child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    /// Waits for it to end by itself.
    pub async fn exited(&mut self) -> Result<ExitStatus> {
        let mut child = self.life().child.take().with_context(|| format!("{} was not started", self.name))?;
        let status = eventually(&format!("{} to exit", self.name), async || child.try_wait()?.context("it runs")).await;
        let _ = child.kill();
        status
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        let log = fs::read(&self.log_file).unwrap_or_default();
        String::from_utf8_lossy(log.get(self.life().log_start..).unwrap_or_default()).into_owned()
    }

    /// Waits until it has logged `text` since it last started.
    pub async fn logged(&self, text: &str) -> Result<()> {
        let what = format!("{} to log {text:?}", self.name);
        eventually(&what, async || self.log().contains(text).then_some(()).context("it has not")).await
    }

    /// How often it has reached an armed failpoint since it last started.
    pub fn times_at(&self, failpoint: &str) -> usize {
        self.log().matches(&format!("failpoint {failpoint}")).count()
    }

    /// Waits until it has reached an armed failpoint `times` times.
    pub async fn reached(&self, failpoint: &str, times: usize) -> Result<()> {
        let what = format!("{} to reach {failpoint} {times} times", self.name);
        eventually(&what, async || (self.times_at(failpoint) >= times).then_some(()).context("it has not")).await
    }

    /// Every file under `subdirectory` of its data.
    pub fn files(&self, subdirectory: &str) -> Vec<PathBuf> {
        let (mut files, mut unvisited) = (Vec::new(), vec![self.directory.join(subdirectory)]);
        while let Some(directory) = unvisited.pop() {
            for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
                if path.is_dir() { &mut unvisited } else { &mut files }.push(path);
            }
        }
        files
    }

    /// The end of its log, under a heading.
    pub fn log_tail(&self, lines: usize) -> String {
        let log = fs::read(&self.log_file).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let all: Vec<_> = log.lines().collect();
        format!("---- {} ----\n{}\n", self.name, all[all.len().saturating_sub(lines)..].join("\n"))
    }
}

impl Life {
    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    let pid = Pid::from_u32(pid);
    let mut system = System::new()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let sent = system.process(pid).and_then(|process| process.kill_with(signal));
    ensure!(sent == Some(true), "cannot send {signal} to process {pid}");
    Ok(())
}
