//! Makes a run's entries durable, here and on the agents, in batches.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::select_all;
use quorate_core::decide::majority;
use quorate_core::journal::RunState;
use quorate_proto::v1::Authority;
use quorate_proto::v1::entry::Event;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::log::RunLog;
use crate::backoff::Backoff;
use crate::cluster::Agent;

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an entry that every agent should have waits for the last of them.
const STRAGGLERS: Duration = Duration::from_millis(500);
const MAX_GATHERING_MS: u64 = 40;

/// How many entries each copy holds.
#[derive(Default)]
struct Stored {
    here: usize,
    by_agent: HashMap<String, usize>,
    /// The agents that get no more.
    left_behind: Vec<String>,
}

pub struct Recorder<'a> {
    log: &'a RunLog,
    agents: &'a [Agent],
    authority: &'a Authority,
    stored: watch::Sender<Stored>,
    pub steps_in_flight: TaskTracker,
}

impl<'a> Recorder<'a> {
    pub fn new(log: &'a RunLog, agents: &'a [Agent], authority: &'a Authority) -> Self {
        Self { log, agents, authority, stored: watch::Sender::default(), steps_in_flight: TaskTracker::new() }
    }

    /// Nothing is committed unless this runs.
    pub async fn keep_storing(&self) -> Infallible {
        let agents = self.agents.iter().map(|agent| Box::pin(self.replicate(agent)));
        tokio::select! {
            biased;
            never = self.store_here() => never,
            (never, ..) = select_all(agents) => never,
        }
    }

    async fn store_here(&self) -> Infallible {
        let mut lengths = self.log.lengths();
        loop {
            let length = *lengths.borrow_and_update();
            self.log.retry("journal", || self.log.flush()).await;
            self.stored.send_modify(|stored| stored.here = length);
            self.gather().await;
            let _ = lengths.changed().await;
        }
    }

    async fn replicate(&self, agent: &Agent) -> Infallible {
        let (mut lengths, mut position, mut waits) = (self.log.lengths(), 0, Backoff::default());
        loop {
            let _ = lengths.wait_for(|&length| length > position).await;
            if self.stored.borrow().left_behind.contains(&agent.url) {
                std::future::pending::<!>().await;
            }
            let entries = self.log.entries_from(position);
            let length = position + entries.len();
            let write = agent.executor.write_journal(self.authority, &self.log.id, position as u64, entries);
            if agent.within(WRITE_TIMEOUT, write).await.is_ok() {
                (position, waits) = (length, Backoff::default());
                self.stored.send_modify(|stored| _ = stored.by_agent.insert(agent.url.clone(), length));
                self.gather().await;
            } else {
                // It may have lost its disk.
                position = 0;
                sleep(waits.next_wait()).await;
            }
        }
    }

    /// Sends the agent no further entry.
    pub fn leave_behind(&self, agent: &Agent) {
        self.stored.send_modify(|stored| stored.left_behind.push(agent.url.clone()));
    }

    /// Lets entries pile up between syncs. The more steps are in flight, the less the wait of any one matters.
    async fn gather(&self) {
        let others = self.steps_in_flight.len().saturating_sub(1) as u64;
        if others > 0 {
            sleep(Duration::from_millis(others.min(MAX_GATHERING_MS))).await;
        }
    }

    /// Waits until the entries so far are durable here, and on so many agents.
    pub async fn stored_by(&self, agents: usize) {
        let length = self.log.head().1 as usize;
        let enough = |stored: &Stored| {
            stored.here >= length && stored.by_agent.values().filter(|&&held| held >= length).count() >= agents
        };
        let _ = self.stored.subscribe().wait_for(enough).await;
    }

    /// Returns once the event may be acted on: it is durable here and on a majority of the agents.
    pub async fn commit(&self, event: Event) {
        self.log.append(event);
        self.commit_all().await;
    }

    pub async fn commit_all(&self) {
        self.stored_by(self.log.read(|state| majority(state, self.agents.len()))).await;
    }

    pub async fn commit_everywhere(&self, event: Event) {
        self.commit(event).await;
        self.await_stragglers().await;
    }

    /// Waits briefly for every agent, whose copy is all that its last resort has.
    pub async fn await_stragglers(&self) {
        let _ = timeout(STRAGGLERS, self.stored_by(self.log.read(RunState::live_nodes).len())).await;
    }
}
