//! Every run that this coordinator knows of, its own or from the agents.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use quorate_core::journal::RunState;
use quorate_core::model::since_1970;
use quorate_proto::v1::{Entry, JournalHead, RunStatus};

use crate::clock::Clock;
use crate::cluster::{Agent, Agents};
use crate::run::{EPOCH_LEAP, RunLog};
use crate::store::{Journals, Retention, StoreError};

const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Registry {
    store: Arc<dyn Journals>,
    clock: Clock,
    /// Ids sort by age.
    logs: Mutex<BTreeMap<String, Arc<RunLog>>>,
    /// The run being driven here, which no other copy may replace. Holding it keeps two fetches apart.
    pub driven: tokio::sync::Mutex<Option<String>>,
}

/// What the agents said.
pub struct Survey<'a> {
    /// How many of them have no journal later than this coordinator's.
    pub answered: usize,
    /// Whether an agent has worked by hand, and its journal could not be read. No majority stands in for that one.
    pub lacks_work_by_hand: bool,
    /// Agents that missed the end of a run.
    pub behind: Vec<(&'a Agent, Arc<RunLog>)>,
}

impl Registry {
    pub async fn load(store: Arc<dyn Journals>, clock: Clock) -> Result<Self, StoreError> {
        let registry = Self { store: store.clone(), clock, logs: Mutex::default(), driven: None.into() };
        for head in store.heads().await? {
            match store.read(&head.run_id).await {
                Ok(entries) => registry.insert(registry.log(head.run_id, entries)),
                Err(damage @ StoreError::Damaged(..)) => {
                    tracing::error!("{damage}; taking the agents' copy");
                    store.disown(&head.run_id).await?;
                }
                Err(other) => return Err(other),
            }
        }
        Ok(registry)
    }

    fn log(&self, id: String, entries: Vec<Entry>) -> Arc<RunLog> {
        Arc::new(RunLog::new(id, self.store.clone(), self.clock, entries))
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + since_1970((self.clock)())
    }

    fn logs(&self) -> MutexGuard<'_, BTreeMap<String, Arc<RunLog>>> {
        self.logs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<RunLog>> {
        self.logs().values().cloned().collect()
    }

    pub fn get(&self, id: &str) -> Option<Arc<RunLog>> {
        self.logs().get(id).cloned()
    }

    /// The run that holds the cluster, or else the first that waits for its turn.
    pub fn active(&self) -> Option<Arc<RunLog>> {
        let unfinished = self.all().into_iter().filter(|log| log.read(RunState::is_unfinished));
        unfinished
            .min_by_key(|log| log.read(|state| (state.open_pass().is_none(), state.status() == RunStatus::Pending)))
    }

    /// An empty journal. Its id is the time in UTC, and sorts after every other.
    pub fn draft(&self) -> Arc<RunLog> {
        let latest = self.logs().keys().next_back().cloned().unwrap_or_default();
        let times = (0..).map(|ms| self.now() + Duration::from_millis(ms * ms));
        let ids = times.map(|at| humantime::format_rfc3339_millis(at).to_string().replace(['-', ':', '.', 'Z'], ""));
        let time = ids.into_iter().find(|time| *time > latest).unwrap_or_default();
        self.log(format!("{time}-{:04x}", rand::random::<u16>()), Vec::new())
    }

    pub fn insert(&self, log: Arc<RunLog>) {
        self.logs().insert(log.id.clone(), log);
    }

    /// Takes every journal that an agent has a later copy of, and prunes the old ones that no agent has any more.
    pub async fn survey<'a>(&self, agents: &'a Agents) -> Survey<'a> {
        let mut survey = Survey { answered: 0, lacks_work_by_hand: false, behind: Vec::new() };
        let answers = agents.journals().await;
        let driven = self.driven.lock().await;
        let held: HashSet<_> = answers.iter().flat_map(|(_, answer)| &answer.heads).map(|head| &*head.run_id).collect();
        // A silent agent may still need to be told how a run ended.
        if answers.len() == agents.len()
            && let Err(error) = self.prune(&held, self.now()).await
        {
            tracing::warn!("cannot prune journals: {error}");
        }
        for (agent, answer) in answers {
            let mut complete = true;
            for head in answer.heads.iter().filter(|head| driven.as_ref() != Some(&head.run_id)) {
                match self.get(&head.run_id) {
                    Some(log) if log.head() == (head.epoch, head.length) => {}
                    Some(log) if log.head() > (head.epoch, head.length) => survey.behind.push((agent, log)),
                    None if self.store.has_pruned(head).await.is_ok_and(|pruned| pruned) => {}
                    known => {
                        let leaps = known.as_ref().map_or(0, |log| log.head().0 / EPOCH_LEAP);
                        if !self.fetch(agent, &head.run_id, known).await {
                            complete = false;
                            survey.lacks_work_by_hand |= head.epoch / EPOCH_LEAP > leaps;
                        }
                    }
                }
            }
            survey.answered += usize::from(complete);
        }
        survey
    }

    /// What an agent holds stays, since it would be fetched again, and the agent may have spools of it.
    async fn prune(&self, held: &HashSet<&str>, now: SystemTime) -> Result<(), StoreError> {
        let mut retention = Retention::new(&*self.store, now)?;
        for log in self.all().into_iter().rev() {
            let (epoch, length) = log.head();
            if !log.read(|state| retention.keeps(state)) && !held.contains(&*log.id) {
                // No command can find it from here on.
                self.logs().remove(&log.id);
                self.store.forget(JournalHead { run_id: log.id.clone(), epoch, length }).await?;
            }
        }
        Ok(())
    }

    async fn fetch(&self, agent: &Agent, id: &str, known: Option<Arc<RunLog>>) -> bool {
        let entries = match agent.within(READ_TIMEOUT, agent.executor.read_journal(id)).await {
            Ok(entries) => entries,
            Err(fault) => {
                tracing::warn!(run = id, "cannot read the journal of {}: {fault}", agent.url);
                return false;
            }
        };
        let log = known.unwrap_or_else(|| self.log(id.into(), Vec::new()));
        match log.replace(entries).await {
            Ok(()) => {}
            Err(stale @ StoreError::Pruned(_)) => {
                tracing::debug!(run = id, "{stale}");
                return true;
            }
            Err(error) => tracing::warn!(run = id, "{error}"),
        }
        self.insert(log);
        true
    }
}
