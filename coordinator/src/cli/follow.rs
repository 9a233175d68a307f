//! Following a run to its end, across restarts of the coordinator.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use quorate_core::model::RunRules;
use quorate_proto::v1::{QueueProgress, Run, RunStatus, WatchRunRequest};
use quorate_service::transport::explain;
use serde::Serialize;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use super::client::{Client, is_lost};
use super::output::{Exit, Failure, note};
use super::progress::Progress;
use crate::report;

pub const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A coordinator that has not answered yet may be starting, or the address may be wrong.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(5);
/// A coordinator that lost its state needs a while to learn of the run from the agents.
const FORGOTTEN_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default, Serialize)]
pub struct Followed {
    #[serde(flatten)]
    pub run: Run,
    pub queues: Vec<QueueProgress>,
}

impl Followed {
    pub fn text(&self) -> String {
        report::run(&self.run, &self.queues)
    }

    fn exit(&self) -> Exit {
        match self.run.status() {
            RunStatus::Completed | RunStatus::RollbackCompleted => Exit::Success,
            _ if !self.run.blockers.is_empty() => Exit::Blocked,
            _ => Exit::RunFailed,
        }
    }
}

/// Follows runs that the coordinator has just accepted, in turn, until one does not succeed.
pub async fn accepted(client: &Client, runs: Vec<Run>, detach: bool) -> Result<(Vec<Followed>, Exit), Failure> {
    let mut runs: Vec<_> = runs.into_iter().map(|run| Followed { run, queues: Vec::new() }).collect();
    if detach {
        return Ok((runs, Exit::Success));
    }
    let mut ctrl_c = ctrl_c()?;
    for index in 0..runs.len() {
        let exit = follow(client, &mut runs[index], true, &mut ctrl_c).await?;
        if exit != Exit::Success {
            for left in runs.drain(index + 1..) {
                note(&format!("Virtual host {} was not started.", left.run.vhost));
            }
            // "Blocked" promises that no queue changed, which earlier hosts would belie.
            return Ok((runs, if index > 0 && exit == Exit::Blocked { Exit::RunFailed } else { exit }));
        }
    }
    Ok((runs, Exit::Success))
}

pub async fn by_id(client: &Client, id: &str) -> Result<(Followed, Exit), Failure> {
    let mut followed = Followed::default();
    followed.run.id = id.to_owned();
    let exit = follow(client, &mut followed, false, &mut ctrl_c()?).await?;
    Ok((followed, exit))
}

fn ctrl_c() -> anyhow::Result<Signal> {
    signal(SignalKind::interrupt()).context("cannot catch Ctrl-C")
}

async fn follow(client: &Client, followed: &mut Followed, exists: bool, ctrl_c: &mut Signal) -> Result<Exit, Failure> {
    let mut watch = Watch { client, followed, exists, progress: Progress::new(), failing_since: None };
    tokio::select! {
        ended = watch.until_stopped() => ended.map(|()| watch.followed.exit()),
        _ = ctrl_c.recv() => {
            drop(watch);
            let id = &followed.run.id;
            let choices = format!("Follow it with `quorate status {id} --wait`, or stop it with `quorate interrupt {id}`.");
            Err(Failure { exit: Exit::Detached, message: format!("Detached, and the run goes on. {choices}") })
        }
    }
}

struct Watch<'a> {
    client: &'a Client,
    followed: &'a mut Followed,
    /// Whether a coordinator has told us of this run.
    exists: bool,
    progress: Progress,
    failing_since: Option<Instant>,
}

impl Watch<'_> {
    async fn until_stopped(&mut self) -> Result<(), Failure> {
        loop {
            let Err(status) = self.read_stream().await else { return Ok(()) };
            let first_failure = self.failing_since.is_none();
            let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
            let passing = is_lost(&status) || matches!(status.code(), Code::Unavailable | Code::ResourceExhausted);
            let retry = match self.exists {
                true => passing || (status.code() == Code::NotFound && failing_for < FORGOTTEN_PATIENCE),
                false => passing && failing_for < FIRST_CONTACT_PATIENCE,
            };
            if !retry {
                return Err(self.client.failure(&status));
            }
            if first_failure && self.exists {
                self.progress.note(&format!("Lost the coordinator ({}). Waiting for it to return.", explain(&status)));
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Succeeds when the stream ends with the run stopped.
    async fn read_stream(&mut self) -> Result<(), Status> {
        let request = WatchRunRequest { run_id: self.followed.run.id.clone() };
        let mut stream = self.client.api().watch_run(request).await?.into_inner();
        let (mut queues, mut places) = (Vec::new(), HashMap::new());
        let mut stopped = false;
        while let Some(update) = stream.message().await? {
            let Some(run) = update.run else { continue };
            (self.exists, self.failing_since, stopped) = (true, None, run.has_stopped());
            self.progress.show(&run, &update.queues);
            self.followed.run = run;
            for queue in update.queues {
                match *places.entry(queue.name.clone()).or_insert(queues.len()) {
                    new if new == queues.len() => queues.push(queue),
                    place => queues[place] = queue,
                }
            }
        }
        self.followed.queues = queues;
        if stopped { Ok(()) } else { Err(Status::unavailable("it ended the watch")) }
    }
}
