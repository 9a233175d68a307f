//! Journals in the broker's global parameters.
//!
//! The holder of the lock claims them, and then knows best what they hold: each of its writes also looks for parts that
//! the broker has lost, and for another process's claim. Any other process only reads them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use futures::future::{try_join, try_join_all};
use quorate_engine::store::{Journals, StoreError};
use quorate_proto::v1::{Entry, JournalHead};

use super::journal::Journal;
use super::parameters;
use super::part::{PREFIX, Part, damaged, run_of};
use crate::management::{ApiError, Management};

const CLAIM_PREFIX: &str = "quorate.writer.";
/// Marks a journal whose parts are being deleted, since what is left of them would look damaged or unfinished.
const PRUNED_SUFFIX: &str = ".pruned";
/// A reader can miss a part while the writer merges it.
const READ_ATTEMPTS: usize = 3;

type Names = BTreeSet<String>;

pub struct BrokerJournals {
    shared: Arc<Shared>,
    settings: Mutex<HashMap<&'static str, String>>,
}

struct Shared {
    management: Arc<Management>,
    /// The name of this process's claim.
    claim: String,
    /// Whether that stands. Held for every exchange with the broker.
    claimed: tokio::sync::Mutex<bool>,
    journals: Mutex<BTreeMap<String, Journal>>,
}

impl BrokerJournals {
    /// Empty until it is refreshed or claimed.
    pub fn new(management: Arc<Management>) -> Self {
        let claim = format!("{CLAIM_PREFIX}{:016x}", rand::random::<u64>());
        let shared = Shared { management, claim, claimed: false.into(), journals: Mutex::default() };
        Self { shared: Arc::new(shared), settings: Mutex::default() }
    }

    /// The same journals with settings of its own, which are kept in memory. What one has written, the other has.
    pub fn share(&self) -> Arc<Self> {
        Arc::new(Self { shared: self.shared.clone(), settings: Mutex::default() })
    }

    /// Reads what another process has written. Writes nothing.
    pub async fn refresh(&self) -> Result<(), StoreError> {
        let claimed = self.shared.claimed.lock().await;
        if *claimed { Ok(()) } else { self.shared.load().await.map(drop) }
    }

    /// For the holder of the lock: reads the journals, and keeps any earlier holder from writing on.
    pub async fn claim(&self) -> Result<(), StoreError> {
        let shared = &*self.shared;
        let mut claimed = shared.claimed.lock().await;
        *claimed = false;
        parameters::set(&shared.management, &shared.claim, "holds the lock".into()).await?;
        shared.clear(shared.other_claims(&shared.names().await?)).await?;
        // A node that shows this claim also shows every write that came before it.
        let names = shared.load().await?;
        *claimed = true;
        shared.check_claim(&mut claimed, &names)?;
        shared.restore(&names).await.map(drop)
    }

    pub async fn is_claimed_by_another(&self) -> Result<bool, StoreError> {
        Ok(self.shared.other_claims(&self.shared.names().await?).next().is_some())
    }

    /// False once a write or a tidying has found the claim gone.
    pub async fn is_claimed(&self) -> bool {
        *self.shared.claimed.lock().await
    }

    /// Merges parts and writes what the broker lacks. Only when it lacks nothing are the replaced parts deleted.
    pub async fn tidy(&self) -> Result<(), StoreError> {
        let shared = &*self.shared;
        let mut claimed = shared.claimed.lock().await;
        let names = shared.names().await?;
        shared.check_claim(&mut claimed, &names)?;
        shared.journals().iter_mut().for_each(|(run, journal)| journal.merge(run));
        if shared.restore(&names).await? {
            return Ok(());
        }
        let (marks, parts): (Vec<_>, Vec<_>) = shared.spare(&names).partition(|name| name.ends_with(PRUNED_SUFFIX));
        shared.clear(parts).await?;
        shared.clear(marks).await
    }

    /// Leaves each stopped run in as few parameters as it fits in, and gives up the claim.
    pub async fn release(&self) -> Result<(), StoreError> {
        let tidied = self.tidy().await.and(self.tidy().await);
        self.disclaim().await;
        tidied.and(self.shared.clear([&self.shared.claim]).await)
    }

    /// Writes nothing more, and asks the broker nothing.
    pub async fn disclaim(&self) {
        *self.shared.claimed.lock().await = false;
    }

    fn settings(&self) -> MutexGuard<'_, HashMap<&'static str, String>> {
        self.settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    fn journals(&self) -> MutexGuard<'_, BTreeMap<String, Journal>> {
        self.journals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, run: &str, look: impl FnOnce(&Journal) -> T) -> T {
        look(self.journals().get(run).unwrap_or(&Journal::default()))
    }

    async fn names(&self) -> Result<Names, StoreError> {
        Ok(parameters::names(&self.management).await?)
    }

    fn other_claims<'a>(&self, names: &'a Names) -> impl Iterator<Item = &'a String> {
        names.iter().filter(|&name| name.starts_with(CLAIM_PREFIX) && *name != self.claim)
    }

    fn check_claim(&self, claimed: &mut bool, names: &Names) -> Result<(), StoreError> {
        *claimed &= names.contains(&self.claim) && self.other_claims(names).next().is_none();
        require(*claimed)
    }

    /// Gives the names that it went by.
    async fn load(&self) -> Result<Names, StoreError> {
        let mut attempt = 1;
        loop {
            let names = self.names().await?;
            let runs: BTreeSet<_> = names.iter().filter_map(|name| run_of(name)).collect();
            let runs: BTreeSet<_> = runs.into_iter().filter(|run| !names.contains(&pruned_mark(run))).collect();
            self.journals().retain(|run, journal| journal.is_own || runs.contains(&**run));
            let loaded = try_join_all(runs.iter().map(|run| self.load_run(run, &names)).collect::<Vec<_>>()).await;
            if loaded.is_ok() || attempt == READ_ATTEMPTS {
                return loaded.map(|_| names);
            }
            attempt += 1;
        }
    }

    async fn load_run(&self, run: &str, names: &Names) -> Result<(), StoreError> {
        let known = self.with(run, |journal| journal.parts.clone());
        let names: Vec<_> = names.iter().filter(|name| run_of(name) == Some(run)).collect();
        if names.iter().all(|&name| known.iter().any(|part| part.name == *name)) {
            return Ok(());
        }
        let fetches: Vec<_> = names.into_iter().map(|name| self.fetch(run, name, &known)).collect();
        let Some(found) = Journal::assemble(run, &try_join_all(fetches).await?, &known)? else { return Ok(()) };
        let mut journals = self.journals();
        let journal = journals.entry(run.into()).or_default();
        // The broker may have lost the last writes, which were acted on.
        if found.entries.len() >= journal.entries.len() || !journal.entries.starts_with(&found.entries) {
            *journal = Journal { is_own: journal.is_own, ..found };
        }
        Ok(())
    }

    async fn fetch(&self, run: &str, name: &str, known: &[Arc<Part>]) -> Result<Arc<Part>, StoreError> {
        if let Some(part) = known.iter().find(|part| part.name == name) {
            return Ok(part.clone());
        }
        let value = parameters::get(&self.management, name).await?;
        let value = value.ok_or_else(|| damaged(run, &format!("{name} is listed, and cannot be read")))?;
        Part::from_value(run, name, &value).map(Arc::new)
    }

    /// In order, so that a part that ends a write is never there without those before it.
    async fn store(&self, parts: &[Arc<Part>]) -> Result<(), StoreError> {
        for part in parts {
            parameters::set(&self.management, &part.name, part.to_value()).await?;
        }
        Ok(())
    }

    fn parts(&self) -> Vec<Arc<Part>> {
        self.journals().values().flat_map(|journal| journal.parts.clone()).collect()
    }

    /// Stores the parts that are not among these names. Whether there were any.
    async fn restore(&self, names: &Names) -> Result<bool, StoreError> {
        let mut missing = self.parts();
        missing.retain(|part| !names.contains(&part.name));
        self.store(&missing).await.map(|()| !missing.is_empty())
    }

    /// What pruned journals have left, and the parts that known ones do without.
    fn spare<'a>(&self, names: &'a Names) -> impl Iterator<Item = &'a String> {
        let needed: HashSet<_> = self.parts().iter().map(|part| part.name.clone()).collect();
        let is_judged = |run: &str| self.journals().contains_key(run) || names.contains(&pruned_mark(run));
        names.iter().filter(move |&name| run_of(name).is_some_and(is_judged) && !needed.contains(name))
    }

    async fn clear<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<(), StoreError> {
        let deletions: Vec<_> = names.into_iter().map(|name| parameters::clear(&self.management, name)).collect();
        Ok(try_join_all(deletions).await.map(drop)?)
    }
}

#[async_trait]
impl Journals for BrokerJournals {
    async fn heads(&self) -> Result<Vec<JournalHead>, StoreError> {
        let head = |(run, journal): (&String, &Journal)| {
            let (epoch, length) = journal.head();
            JournalHead { run_id: run.clone(), epoch, length }
        };
        Ok(self.shared.journals().iter().map(head).collect())
    }

    async fn read(&self, run: &str) -> Result<Vec<Entry>, StoreError> {
        Ok(self.shared.with(run, |journal| journal.entries.clone()))
    }

    async fn write(&self, run: &str, position: u64, entries: Vec<Entry>) -> Result<(), StoreError> {
        let shared = &*self.shared;
        let mut claimed = shared.claimed.lock().await;
        let lacking = shared.with(run, |journal| journal.lacking(run, position, &entries))?;
        if lacking.is_empty() {
            return Ok(());
        }
        require(*claimed)?;
        // If the reply is lost, the next try's parts reach as far or further, and these become spare.
        let parts = shared.with(run, |journal| journal.parts_for(run, lacking));
        let (names, ()) = try_join(shared.names(), shared.store(&parts)).await?;
        shared.check_claim(&mut claimed, &names)?;
        shared.restore(&names).await?;

        let mut journals = shared.journals();
        let journal = journals.entry(run.into()).or_default();
        journal.entries.extend_from_slice(lacking);
        journal.parts.extend(parts);
        journal.is_own = true;
        Ok(())
    }

    async fn disown(&self, run: &str) -> Result<(), StoreError> {
        Err(damaged(run, "it has no other copy"))
    }

    async fn forget(&self, head: JournalHead) -> Result<(), StoreError> {
        let (shared, run) = (&*self.shared, &head.run_id);
        let claimed = shared.claimed.lock().await;
        require(*claimed)?;
        if shared.with(run, Journal::head) == (head.epoch, head.length) {
            parameters::set(&shared.management, &pruned_mark(run), "its parts are being deleted".into()).await?;
            shared.journals().remove(run);
        }
        Ok(())
    }

    /// No copy is kept anywhere else, so none can come back.
    async fn has_pruned(&self, _: &JournalHead) -> Result<bool, StoreError> {
        Ok(false)
    }

    fn spooled_runs(&self) -> Result<HashSet<String>, StoreError> {
        Ok(HashSet::new())
    }

    async fn setting(&self, name: &'static str) -> Result<Option<String>, StoreError> {
        Ok(self.settings().get(name).cloned())
    }

    async fn set(&self, name: &'static str, value: String) -> Result<(), StoreError> {
        self.settings().insert(name, value);
        Ok(())
    }
}

fn pruned_mark(run: &str) -> String {
    format!("{PREFIX}{run}{PRUNED_SUFFIX}")
}

fn require(claimed: bool) -> Result<(), StoreError> {
    claimed.then_some(()).ok_or_else(|| StoreError::Elsewhere("this command does not hold the cluster's lock".into()))
}

impl From<ApiError> for StoreError {
    fn from(error: ApiError) -> Self {
        Self::Elsewhere(error.to_string())
    }
}
