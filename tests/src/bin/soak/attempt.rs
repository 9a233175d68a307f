//! One trial from end to end: load, start, strike, wait, resume if need be, and judge.

use std::fmt;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quorate_core::model::RunRules;
use quorate_proto::v1::{Phase, RunStatus};
use quorate_tests::Cluster;

use crate::clients;
use crate::faults::{self, Fault, Outage};
use crate::judge::Judge;
use crate::operator::Deed;
use crate::report::{Moment, Report};
use crate::scene::{Scene, queue_name};
use crate::trial::{Direction, Strike, Trial};

/// What happened in a trial. The judge excuses nothing that is not here.
#[derive(Default)]
pub struct History {
    /// Where the run was at each fault that hit it.
    pub hits: Vec<Phase>,
    pub outage: Option<Outage>,
    pub deed: Option<Deed>,
    /// When the run was first seen to have stopped.
    pub stopped_at: Option<Instant>,
    /// The report of a run that ended `failed`, and so was resumed.
    pub failed: Option<Report>,
    /// How many messages were read back, and how many of those were repeats.
    pub read: (usize, usize),
}

pub async fn attempt(cluster: &mut Cluster, trial: &Trial, history: &mut History) -> Result<()> {
    let scene = Scene::load(cluster, trial).await.context("before any fault")?;
    let traffic = clients::during(&scene, trial, run(cluster, &scene, trial, history)).await?;
    let report = Report::read(cluster).await?;
    let (read, verdict) = Judge { cluster, scene: &scene, trial, history, report: &report }.at_end(&traffic).await?;
    history.read = read;
    verdict.into_result()?;
    scene.backlogs.host.delete().await
}

async fn run(cluster: &mut Cluster, scene: &Scene, trial: &Trial, history: &mut History) -> Result<()> {
    let started = match trial.direction {
        Direction::Migration => cluster.migrate(scene.host(), &[&trial.options()[..], &["--detach"]].concat()).await,
        Direction::Rollback => cluster.quorate(&["rollback", "--yes", "--detach"]).await,
    };
    started?.exited(0).context("before any fault")?;
    for next in &trial.strikes {
        strike(cluster, scene, next, history).await?;
    }
    let report = stopped(cluster, scene).await?;
    history.stopped_at = Some(Instant::now());
    if report.run.status() == RunStatus::Failed {
        let verdict = Judge { cluster, scene, trial, history, report: &report }.before_resume().await?;
        history.failed = Some(report);
        verdict.into_result().context("when the run had failed")?;
        // A mirror that has just restarted would block the resume.
        scene.host().synchronised().await?;
        cluster.quorate(&["resume", "--detach"]).await?.exited(0)?;
        stopped(cluster, scene).await?;
    }
    Ok(())
}

/// Waits for the strike's moment, and strikes unless the run was quicker.
async fn strike(cluster: &mut Cluster, scene: &Scene, strike: &Strike, history: &mut History) -> Result<()> {
    let report = Report::after(cluster, strike.moment, strike.delay).await?;
    if report.run.has_stopped() && !matches!(strike.moment, Moment::End) {
        return Ok(());
    }
    let phase = report.run.phase();
    history.hits.push(phase);
    match strike.fault {
        Fault::KillCoordinator => faults::kill([&mut cluster.coordinator])?,
        Fault::KillAgent(index) => faults::kill([&mut cluster.agents[index]])?,
        Fault::KillQuorate => faults::kill(cluster.quorate_processes())?,
        Fault::KillBrokers { first, count } => {
            history.outage = Some(faults::kill_brokers(cluster, first, count, phase).await?);
        }
        Fault::Partition { node, .. } => history.outage = Some(faults::partition(cluster, node, phase).await?),
        Fault::Operator(act, queue) => {
            let deed = history.deed.insert(Deed::commit(cluster, scene, act, queue_name(queue), report).await?);
            if deed.refusal.is_some() {
                history.hits.pop();
            }
            return Ok(());
        }
    }
    // The next fault then falls into the recovery, and not into a process that is still starting.
    cluster.ready().await
}

/// Waits until the run stops by itself, and fails if it has left the virtual host fenced.
async fn stopped(cluster: &mut Cluster, scene: &Scene) -> Result<Report> {
    let (run, crashes) = cluster.supervise(scene.host()).await?;
    ensure!(crashes == 0, "a process that was not killed has stopped");
    ensure!(!scene.host().is_fenced().await?, "the run is {:?}, and has left the virtual host fenced", run.status());
    Report::read(cluster).await
}

impl fmt::Display for History {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.deed.as_ref().and_then(|deed| deed.refusal.as_ref()) {
            Some(refusal) => write!(formatter, "{refusal}")?,
            None if self.hits.is_empty() => write!(formatter, "missed")?,
            None => write!(formatter, "hit in {:?}", self.hits)?,
        }
        self.failed.iter().try_for_each(|report| write!(formatter, ", failed at first ({})", report.run.error))
    }
}
