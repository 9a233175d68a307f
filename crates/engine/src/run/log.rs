//! One run's journal in memory, with what is worth showing but not storing.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use pbjson_types::Timestamp;
use quorate_core::journal::{Pass, RunState, summary};
use quorate_core::model::{self, RunRules};
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Entry, QueueProgress, QueueStatus, Run, Step};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::backoff::Backoff;
use crate::clock::Clock;
use crate::store::{Journals, StoreError};

/// By which work by hand raises the epoch: far enough that no coordinator's lease has the same one by chance.
pub(crate) const EPOCH_LEAP: u64 = 1_000_000;

pub struct RunLog {
    pub id: String,
    store: Arc<dyn Journals>,
    clock: Clock,
    inner: Mutex<Inner>,
    /// How many entries there are.
    length: watch::Sender<usize>,
    stopped: watch::Sender<bool>,
    /// How many are on disk. Whoever holds it writes for all who wait.
    stored: tokio::sync::Mutex<usize>,
}

struct Inner {
    entries: Vec<Entry>,
    state: RunState,
    epoch: u64,
    /// By queue: how far the present try of its step has got.
    progress: HashMap<String, u64>,
    /// By queue: the furthest that any try has got. Only going beyond it is progress.
    furthest: HashMap<String, Reach>,
    /// By what waits: why.
    waits: BTreeMap<String, String>,
    progressed_at: Instant,
}

/// A move's round, its step, and the count within that step. A move that has ended has no step.
type Reach = ((u32, u32), Result<Step, ()>, u64);

impl Inner {
    /// Whether the move has got further than ever.
    fn reach(&mut self, queue: &str, count: u64) -> bool {
        let Some(moving) = self.state.moving(queue) else { return false };
        let reach = (moving.round(), moving.next.ok_or(()), count);
        let is_further = self.furthest.get(queue).is_none_or(|&furthest| reach > furthest);
        if is_further {
            self.furthest.insert(queue.into(), reach);
            self.progressed_at = Instant::now();
        }
        is_further
    }
}

impl RunLog {
    pub(crate) fn new(id: String, store: Arc<dyn Journals>, clock: Clock, entries: Vec<Entry>) -> Self {
        let state = RunState::replay(&entries);
        Self {
            id,
            store,
            clock,
            length: watch::Sender::new(entries.len()),
            stopped: watch::Sender::new(state.stopped.is_some()),
            stored: entries.len().into(),
            inner: Mutex::new(Inner {
                entries,
                state,
                epoch: 0,
                progress: HashMap::new(),
                furthest: HashMap::new(),
                waits: BTreeMap::new(),
                progressed_at: Instant::now(),
            }),
        }
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read<T>(&self, look: impl FnOnce(&RunState) -> T) -> T {
        look(&self.inner().state)
    }

    /// Looks at the latest pass, if there is one.
    pub(super) fn pass<T: Default>(&self, look: impl FnOnce(&Pass) -> T) -> T {
        self.read(|state| state.passes.last().map(look).unwrap_or_default())
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// The last entry's epoch and the length: a greater pair is a later copy.
    pub(crate) fn head(&self) -> (u64, u64) {
        let inner = self.inner();
        (inner.entries.last().map_or(0, |entry| entry.epoch), inner.entries.len() as u64)
    }

    pub(crate) fn entries_from(&self, position: usize) -> Vec<Entry> {
        self.inner().entries.get(position..).unwrap_or_default().into()
    }

    pub(crate) fn lengths(&self) -> watch::Receiver<usize> {
        self.length.subscribe()
    }

    /// The entries that follow are of this lease, unless the last one is of a later lease.
    pub(crate) fn enter_epoch(&self, epoch: u64) {
        self.inner().epoch = epoch;
    }

    /// Takes effect at once, and is durable after a `flush`.
    pub(crate) fn append(&self, event: Event) {
        let inner = &mut *self.inner();
        let entry = self.push(inner, event);
        self.apply(inner, &entry);
    }

    /// Appends an entry that nobody sees until the returned function is called.
    pub(crate) fn append_unseen(&self, event: Event) -> impl FnOnce() {
        let entry = self.push(&mut self.inner(), event);
        move || self.apply(&mut self.inner(), &entry)
    }

    fn push(&self, inner: &mut Inner, event: Event) -> Entry {
        let epoch = inner.entries.last().map_or(0, |last| last.epoch).max(inner.epoch);
        let entry = model::entry(epoch, self.now(), event);
        inner.entries.push(entry.clone());
        self.length.send_replace(inner.entries.len());
        entry
    }

    fn apply(&self, inner: &mut Inner, entry: &Entry) {
        match &entry.event {
            Some(Event::Queue(event)) => match &event.kind {
                Some(Kind::Done(outcome)) if outcome.step() == Step::Clean => {
                    tracing::info!(run = self.id, queue = event.queue, "finished with the queue");
                }
                _ => tracing::debug!(run = self.id, queue = event.queue, "{}", summary(entry)),
            },
            _ => tracing::info!(run = self.id, "{}", summary(entry)),
        }
        inner.state.apply(entry);
        match &entry.event {
            Some(Event::Queue(event)) => {
                if !matches!(event.kind, Some(Kind::Confirmed(_))) {
                    inner.progress.remove(&event.queue);
                }
                // An audit takes no step, and a long one must not pass for a stall.
                if matches!(event.kind, Some(Kind::Audited(_))) {
                    inner.progressed_at = Instant::now();
                }
                inner.reach(&event.queue, 0);
            }
            _ => {
                inner.furthest.clear();
                inner.progressed_at = Instant::now();
            }
        }
        self.stopped.send_replace(inner.state.stopped.is_some());
    }

    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        let wanted = *self.length.borrow();
        let mut stored = self.stored.lock().await;
        if *stored < wanted {
            let entries = self.entries_from(*stored);
            let length = *stored + entries.len();
            self.store.write(&self.id, *stored as u64, entries).await?;
            *stored = length;
        }
        Ok(())
    }

    /// Takes a later copy from an agent.
    pub(crate) async fn replace(&self, entries: Vec<Entry>) -> Result<(), StoreError> {
        let mut stored = self.stored.lock().await;
        {
            let mut inner = self.inner();
            inner.state = RunState::replay(&entries);
            self.length.send_replace(entries.len());
            self.stopped.send_replace(inner.state.stopped.is_some());
            (inner.entries, inner.epoch, *stored) = (entries, 0, 0);
        }
        drop(stored);
        self.flush().await
    }

    /// Whether that is further than any try has got.
    pub(crate) fn set_progress(&self, queue: &str, progress: u64) -> bool {
        let mut inner = self.inner();
        inner.progress.insert(queue.into(), progress);
        inner.reach(queue, progress)
    }

    /// None once `waiter` goes on.
    pub(crate) fn set_wait(&self, waiter: &str, reason: Option<String>) {
        let mut inner = self.inner();
        match reason {
            Some(reason) if inner.waits.get(waiter) != Some(&reason) => {
                tracing::warn!(run = self.id, "waiting: {reason}");
                inner.waits.insert(waiter.into(), reason);
            }
            Some(_) => {}
            None => drop(inner.waits.remove(waiter)),
        }
    }

    /// Tries until it works, saying meanwhile what the run waits for. The stall deadline ends the trying.
    pub(super) async fn retry<T, E: Display, F>(&self, waiter: &str, attempt: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut waits = Backoff::default();
        loop {
            match attempt().await {
                Ok(value) => {
                    self.set_wait(waiter, None);
                    return value;
                }
                Err(why) => self.set_wait(waiter, Some(why.to_string())),
            }
            sleep(waits.next_wait()).await;
        }
    }

    pub(crate) fn clear_waits(&self) {
        self.inner().waits.clear();
    }

    pub(crate) fn waiting_for(&self) -> Option<String> {
        self.inner().waits.values().next().cloned()
    }

    /// How long it has made no progress.
    pub fn idle(&self) -> Duration {
        self.inner().progressed_at.elapsed()
    }

    pub async fn until_stopped(&self) {
        let _ = self.stopped.subscribe().wait_for(|&stopped| stopped).await;
    }

    pub fn view(&self) -> (Run, Vec<QueueProgress>) {
        let waiting_for = self.waiting_for().unwrap_or_default();
        let inner = self.inner();
        let mut queues = inner.state.queues();
        for queue in queues.iter_mut().filter(|queue| queue.status() == QueueStatus::InProgress) {
            let progress = inner.progress.get(&queue.name).copied().unwrap_or(0).min(queue.messages);
            match queue.step() {
                Step::Drain => queue.drained_messages = queue.drained_messages.max(progress),
                Step::Refill | Step::Release => queue.confirmed_messages = queue.confirmed_messages.max(progress),
                _ => {}
            }
        }
        let run = inner.state.report(&queues, self.now());
        (if run.has_stopped() { run } else { Run { waiting_for, ..run } }, queues)
    }
}
