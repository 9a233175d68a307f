//! Following a run to its end, across restarts of the coordinator.

use std::collections::HashMap;
use std::time::Duration;

use quorate_core::model::RunRules;
use quorate_proto::v1::{QueueProgress, RunStatus, WatchRunRequest};
use quorate_service::transport::explain;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use super::client::{Client, is_lost};
use super::ctrl_c::CtrlC;
use super::output::{Exit, Failure, note};
use super::progress::Progress;
use crate::report::{self, CheckedRun};

pub const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A coordinator that has not answered yet may be starting, or the address may be wrong.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(5);
/// A coordinator that lost its state needs a while to learn of the run from the agents.
const FORGOTTEN_PATIENCE: Duration = Duration::from_secs(120);
const TIDY_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize)]
pub struct Followed {
    #[serde(flatten)]
    pub run: CheckedRun,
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
pub async fn accepted(client: &Client, runs: Vec<CheckedRun>, detach: bool) -> Result<(Vec<Followed>, Exit), Failure> {
    let mut runs: Vec<_> = runs.into_iter().map(|run| Followed { run, queues: Vec::new() }).collect();
    if detach {
        return Ok((runs, Exit::Success));
    }
    let (mut ctrl_c, mut exit) = (CtrlC::catch()?, Exit::Success);
    for index in 0..runs.len() {
        runs[index] = follow(client, &runs[index].run.id, true, &mut ctrl_c).await?;
        exit = runs[index].exit();
        if exit != Exit::Success {
            for left in runs.drain(index + 1..) {
                note(&format!("Virtual host {} was not started.", left.run.vhost));
            }
            // "Blocked" promises that no queue changed, which earlier hosts would belie.
            exit = if index > 0 && exit == Exit::Blocked { Exit::RunFailed } else { exit };
            break;
        }
    }
    if let Some(agentless) = client.agentless() {
        // A lock that was lost at the last moment is not worth a long wait.
        _ = timeout(TIDY_PATIENCE, agentless.until_idle()).await;
    }
    Ok((runs, exit))
}

pub async fn by_id(client: &Client, id: &str) -> Result<(Followed, Exit), Failure> {
    let followed = follow(client, id, false, &mut CtrlC::catch()?).await?;
    let exit = followed.exit();
    Ok((followed, exit))
}

async fn follow(client: &Client, id: &str, exists: bool, ctrl_c: &mut CtrlC) -> Result<Followed, Failure> {
    let mut watch = Watch { client, id: id.to_owned(), exists, progress: Progress::new(), failing_since: None };
    tokio::select! {
        biased;
        Some(why) = async { Some(client.agentless()?.until_left().await) } => Err(client.fail(Exit::RunFailed, why)),
        ended = watch.until_stopped() => ended,
        () = ctrl_c.until_left(client, id) => Err(ctrl_c.farewell(client, &watch.id)),
    }
}

struct Watch<'a> {
    client: &'a Client,
    /// Empty for the latest run, until a coordinator has named it.
    id: String,
    /// Whether a coordinator has told us of this run.
    exists: bool,
    progress: Progress,
    failing_since: Option<Instant>,
}

impl Watch<'_> {
    async fn until_stopped(&mut self) -> Result<Followed, Failure> {
        loop {
            let status = match self.read_stream().await {
                Ok(followed) => return Ok(followed),
                Err(status) => status,
            };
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
                let (peer, cause) = (self.client.peer(), explain(&status));
                self.progress.note(&format!("Lost the {peer} ({cause}). Waiting for it to return."));
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Succeeds when the stream ends with the run stopped.
    async fn read_stream(&mut self) -> Result<Followed, Status> {
        let request = WatchRunRequest { run_id: self.id.clone() };
        let mut stream = self.client.api().watch_run(request).await?.into_inner();
        let (mut queues, mut places) = (Vec::new(), HashMap::new());
        let mut latest = None;
        while let Some(update) = stream.message().await? {
            let Some(run) = update.run else { continue };
            let run = CheckedRun::try_from(self.client.completed(run))?;
            (self.id, self.exists, self.failing_since) = (run.id.clone(), true, None);
            self.progress.show(&run, &update.queues);
            latest = Some(run);
            for queue in update.queues {
                match *places.entry(queue.name.clone()).or_insert(queues.len()) {
                    new if new == queues.len() => queues.push(queue),
                    place => queues[place] = queue,
                }
            }
        }
        let run = latest.filter(|run| run.has_stopped()).ok_or_else(|| Status::unavailable("it ended the watch"))?;
        Ok(Followed { run, queues })
    }
}
