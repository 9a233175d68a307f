//! What Quorate says of the latest run, and waiting for it to reach a moment.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quorate_core::model::RunRules;
use quorate_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use quorate_proto::v1::{GetRunRequest, ListRunQueuesRequest, Phase, QueueProgress, QueueStatus, Run, Step};
use quorate_service::transport::Connection;
use quorate_tests::{Cluster, eventually};

use crate::scene::queue_name;

/// The harness's own waiting slows down as it goes, and would miss a short step.
const POLL: Duration = Duration::from_millis(8);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// A point in a run's progress.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Fencing,
    /// The queue with this index has come to this step.
    Step(usize, Step),
    /// Clients are back in, ahead of the backlogs.
    Reopened,
    End,
}

pub struct Report {
    pub run: Run,
    pub queues: Vec<QueueProgress>,
}

impl Report {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let api = cluster.api()?;
        eventually("the run's report", async || Self::ask(api.clone()).await).await
    }

    async fn ask(mut api: CoordinatorServiceClient<Connection>) -> Result<Self> {
        let run = api.get_run(GetRunRequest::default()).await?.into_inner().run.context("there is no run")?;
        let request = ListRunQueuesRequest { run_id: run.id.clone(), ..Default::default() };
        Ok(Self { run, queues: api.list_run_queues(request).await?.into_inner().queues })
    }

    /// The report `delay` after the run has reached `moment`, or has stopped.
    pub async fn after(cluster: &Cluster, moment: Moment, delay: Duration) -> Result<Self> {
        let (api, started) = (cluster.api()?, Instant::now());
        let read = async || eventually("the run's report", async || Self::ask(api.clone()).await).await;
        while !read().await?.has_reached(moment) {
            ensure!(started.elapsed() < LONGEST_WAIT, "the run did not reach {moment:?} in {LONGEST_WAIT:?}");
            tokio::time::sleep(POLL).await;
        }
        tokio::time::sleep(delay).await;
        read().await
    }

    fn has_reached(&self, moment: Moment) -> bool {
        let phase = self.run.phase();
        self.run.has_stopped()
            || match moment {
                Moment::Fencing => phase >= Phase::Fencing,
                // A queue that was drained early shows its swap as next while it waits for the fence.
                Moment::Step(_, step) if step > Step::Drain && phase < Phase::Moving => false,
                Moment::Step(queue, step) => !self.is_before(&queue_name(queue), step),
                Moment::Reopened => phase >= Phase::Refilling,
                Moment::End => false,
            }
    }

    pub fn queue(&self, name: &str) -> Option<&QueueProgress> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// Whether the queue has yet to come to `step`.
    pub fn is_before(&self, name: &str, step: Step) -> bool {
        self.queue(name).map_or(!self.run.has_stopped(), |queue| match queue.status() {
            QueueStatus::Pending => true,
            QueueStatus::InProgress => queue.step() < step,
            _ => false,
        })
    }

    pub fn possibly_repeated(&self, name: &str) -> usize {
        self.queue(name).map_or(0, |queue| queue.possibly_repeated_messages as usize)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = |json: serde_json::Result<String>| json.map_err(|_| fmt::Error);
        write!(formatter, "{}", json(serde_json::to_string(&self.run))?)?;
        self.queues.iter().try_for_each(|queue| write!(formatter, "\n{}", json(serde_json::to_string(queue))?))
    }
}
