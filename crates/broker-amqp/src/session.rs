//! Quorate's stay in one virtual host: its connections, and what it knows only for as long as they last.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use quorate_core::{Fault, Ledger};
use tokio::time::{Instant, sleep_until};

use crate::amqp::Connection;
use crate::fence::entry::{Connections, Entered};
use crate::management::Management;
use crate::view::Views;

/// The broker saves a new quorum queue's members within half a second, and nothing can make it do so sooner.
const SAVED_AFTER: Duration = Duration::from_millis(1200);
/// A deleted quorum queue's followers outlast the reply, and a new queue of its name gets no member where one still runs.
const ENDED_AFTER: Duration = Duration::from_millis(1500);

pub struct Session {
    pub management: Arc<Management>,
    pub vhost: String,
    pub connections: Connections,
    pub views: Views,
    /// Whether the login may publish under another user's `user_id`.
    pub impersonates: bool,
    memory: Mutex<Memory>,
}

pub struct Memory {
    /// By name. A count of acknowledgements has the node that led the queue.
    pub ledgers: HashMap<String, (Ledger, Option<String>)>,
    /// The queues to which no publish is on its way.
    pub settled: HashSet<String>,
    /// The queues whose head is known not to be a plug.
    pub unplugged: HashSet<String>,
    /// The queues that were last seen with a binding that could not be made again.
    pub irreplaceable: HashMap<String, Fault>,
    /// The queues whose declaration is known to have been carried through.
    pub declared: HashSet<String>,
    /// When each queue was deleted that may have been a quorum queue.
    pub deleted_at: HashMap<String, Instant>,
    /// By when each queue that was declared is saved, any other queue, and everything.
    saved_at: HashMap<String, Instant>,
    others_saved_at: Instant,
    all_saved_at: Instant,
    /// The largest body that the broker is known to take.
    pub accepted_bytes: u64,
}

impl Session {
    pub fn new(management: Arc<Management>, vhost: String, entered: Entered, impersonates: bool) -> Self {
        let others_saved_at = Instant::now() + if entered.was_fenced { SAVED_AFTER } else { Duration::ZERO };
        let memory = Memory {
            ledgers: HashMap::new(),
            settled: HashSet::new(),
            unplugged: HashSet::new(),
            irreplaceable: HashMap::new(),
            declared: HashSet::new(),
            deleted_at: HashMap::new(),
            saved_at: HashMap::new(),
            others_saved_at,
            all_saved_at: others_saved_at,
            accepted_bytes: 0,
        };
        let (connections, views) = (entered.connections, Views::new(entered.is_breached));
        Self { management, vhost, connections, views, impersonates, memory: memory.into() }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn evict(&self, key: &str) {
        join_all(self.connections.all().map(|connection| connection.evict(key))).await;
    }

    /// Another agent may have published to the queue since this one last did.
    pub fn doubt(&self, queue: &str) {
        if self.management.agent_of().is_some() {
            let mut memory = self.memory();
            memory.settled.remove(queue);
            memory.unplugged.remove(queue);
        }
    }

    pub async fn close(&self) {
        join_all(self.connections.all().map(Connection::close)).await;
    }

    pub fn note_declaration(&self, queue: &str, is_whole: bool) {
        self.note_binding();
        let mut memory = self.memory();
        memory.saved_at.insert(queue.into(), Instant::now() + SAVED_AFTER);
        memory.declared.extend(is_whole.then(|| queue.into()));
    }

    pub fn note_binding(&self) {
        self.memory().all_saved_at = Instant::now() + SAVED_AFTER;
    }

    /// Waits until the broker has had time to save this queue.
    pub async fn until_saved(&self, queue: &str) {
        let saved_at = {
            let memory = self.memory();
            memory.saved_at.get(queue).copied().unwrap_or(memory.others_saved_at)
        };
        sleep_until(saved_at).await;
    }

    pub async fn until_members_have_ended(&self, queue: &str) {
        let deleted_at = self.memory().deleted_at.get(queue).copied();
        if let Some(deleted_at) = deleted_at {
            sleep_until(deleted_at + ENDED_AFTER).await;
        }
    }

    pub async fn until_all_is_saved(&self) {
        // Another agent may have just declared a queue.
        if self.management.agent_of().is_some() {
            self.note_binding();
        }
        let saved_at = self.memory().all_saved_at;
        sleep_until(saved_at).await;
    }
}
