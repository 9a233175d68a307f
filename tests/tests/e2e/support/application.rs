//! The programs in `tests/applications`, and what they have printed.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use quorate_tests::{Cluster, Launch, PASSWORD, Process, USERNAME, Vhost, eventually, tools};

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/applications");

pub struct Application(pub Process);

impl Application {
    pub fn start(cluster: &Cluster, host: &Vhost, script: &str, role: &str) -> Result<Self> {
        let broker = format!("amqp://{USERNAME}:{PASSWORD}@127.0.0.1:{}/{}", host.ports[0].amqp, host.name);
        let python = cluster.tool(&tools::python()?).env("BROKER", broker).env("PYTHONDONTWRITEBYTECODE", 1);
        let arguments = Launch::new().switch(&format!("{DIRECTORY}/{script}.py")).switch(role);
        cluster.start_tool(&format!("{script}-{role}"), python, arguments).map(Self)
    }

    /// The numbers of the jobs for which it has printed `event`, in order.
    pub fn jobs(&self, event: &str) -> Vec<u64> {
        self.0.log().lines().filter_map(|line| line.strip_prefix(event)?.trim().parse().ok()).collect()
    }

    /// Waits until it has printed `event` for so many more jobs.
    pub async fn goes_on(&self, event: &str, jobs: usize) -> Result<()> {
        let wanted = self.jobs(event).len() + jobs;
        eventually(event, async || (self.jobs(event).len() >= wanted).then_some(()).context(self.0.log_tail(30))).await
    }

    /// Lets this sender go on a little, stops it, and waits until the workers have done every job that it sent.
    pub async fn expect_served_by(mut self, workers: &[&Self]) -> Result<()> {
        self.goes_on("sent", 50).await?;
        self.0.kill();
        eventually("every job to be done", async || {
            let done: BTreeSet<_> = workers.iter().flat_map(|worker| worker.jobs("done")).collect();
            let lost: Vec<_> = self.jobs("sent").into_iter().filter(|job| !done.contains(job)).collect();
            let logs: String = workers.iter().map(|worker| worker.0.log_tail(30)).collect();
            ensure!(lost.is_empty(), "these were not: {lost:?}\n{logs}");
            Ok(())
        })
        .await
    }
}
