//! Three RabbitMQ nodes in memory. It models what the engine relies on, as the contract tests pin it down, and takes
//! every liberty that the `Broker` trait allows.

mod adapter;
mod channels;
mod clients;
mod handles;
mod message;
mod nodes;
mod queue;
mod topology;
mod views;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use quorate_core::Ledger;
use quorate_proto::v1::{Binding, Limits};

pub use self::adapter::Adapter;
use self::channels::Channel;
pub use self::message::{Kind, Message};
pub use self::queue::{Queue, Settings};
use crate::dice::Dice;
use crate::{clock, lock};

pub const NODES: [&str; 3] = ["rabbit@a", "rabbit@b", "rabbit@c"];
pub const VERSION: &str = "3.13.7";
/// How long the broker takes to save a definition by itself.
const SAVE_MS: u64 = 500;

#[derive(Clone)]
pub struct Cluster {
    state: Arc<Mutex<State>>,
}

pub struct State {
    /// In milliseconds since 1970.
    pub now: u64,
    dice: Dice,
    /// The last number that was given to anything.
    serial: u64,
    nodes: [Node; NODES.len()],
    pub vhosts: BTreeMap<String, Vhost>,
    pub queues: Vec<Queue>,
    pub exchanges: Vec<Exchange>,
    pub routes: Vec<Route>,
    channels: BTreeMap<u64, Channel>,
    /// What became of clients' messages, oldest first.
    pub history: Vec<Event>,
    /// How many were made between an adapter's last look at a queue and its deleting it.
    pub unseen_bindings: u64,
    /// How many messages expired from a queue that an adapter had begun to consume.
    pub expired_in_drains: u64,
}

#[derive(Default)]
struct Node {
    down: bool,
    expired_messages: u64,
    /// By name, each with the term of the leader that it depends on, if any.
    ledgers: BTreeMap<String, (Ledger, Option<u64>)>,
}

#[derive(Default)]
pub struct Vhost {
    pub limits: Limits,
    pub default_queue_type: String,
    /// By node: None until it watches the fence, and then whether it has seen it lifted.
    saw_lift: [Option<bool>; NODES.len()],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub vhost: String,
    pub name: String,
    pub durable: bool,
    pub auto_delete: bool,
}

/// A binding of a direct exchange.
pub struct Route {
    pub vhost: String,
    pub binding: Binding,
    birth: Birth,
}

/// When a definition was made, and when it is on disk.
#[derive(Clone, Copy)]
struct Birth {
    serial: u64,
    saved_at: u64,
}

/// Something that happened to a client's message, in a queue or on its way to one.
#[derive(Clone, Debug)]
pub struct Event {
    pub at: u64,
    pub queue: String,
    pub message: Message,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Consumed,
    /// It expired, and went on to the dead-letter exchange.
    DeadLettered,
    /// It expired, in a queue with no dead-letter exchange.
    Expired,
    /// A length limit pushed it out.
    Overflowed,
    /// No queue had the name or the binding.
    Unroutable,
    /// It was a dead letter, and its target was down.
    Undeliverable,
    /// It was in a queue that a crash undid.
    Crashed,
    /// An operator purged or deleted its queue.
    Removed,
    /// The same, of a queue that had been labelled for a refill and was yet to be audited.
    RemovedBeforeAudit,
    /// It came between an adapter's last look at a queue and its deleting it.
    Unseen,
}

impl Cluster {
    /// Needs a runtime, whose clock it goes by.
    pub fn new(seed: u64) -> Self {
        clock::reset();
        let state = State {
            now: clock::now_ms(),
            dice: Dice::new(seed),
            serial: 0,
            nodes: Default::default(),
            vhosts: BTreeMap::new(),
            queues: Vec::new(),
            exchanges: Vec::new(),
            routes: Vec::new(),
            channels: BTreeMap::new(),
            history: Vec::new(),
            unseen_bindings: 0,
            expired_in_drains: 0,
        };
        Self { state: Arc::new(Mutex::new(state)) }
    }

    /// In milliseconds since 1970.
    pub fn now(&self) -> u64 {
        clock::now_ms()
    }

    /// The cluster as it is now. Nothing runs in the background: what was due since the last look happens here.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        state.advance_to(self.now());
        state
    }
}

impl State {
    fn advance_to(&mut self, now: u64) {
        loop {
            while self.apply_due_commands() | self.expire_heads() | self.deliver() {}
            let moments = self.queues.iter().filter_map(Queue::next_moment);
            let next = moments.chain(self.channels.values().filter_map(Channel::next_moment));
            match next.filter(|&moment| moment > self.now).min().filter(|&moment| moment <= now) {
                Some(moment) => self.now = moment,
                None => return self.now = now,
            }
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn birth(&mut self) -> Birth {
        Birth { serial: self.next_serial(), saved_at: self.now + SAVE_MS }
    }

    /// Forces every definition to disk.
    pub fn save(&mut self) {
        let queues = self.queues.iter_mut().map(|queue| &mut queue.birth);
        queues.chain(self.routes.iter_mut().map(|route| &mut route.birth)).for_each(|birth| birth.saved_at = 0);
    }

    fn record(&mut self, queue: &str, message: Message, fate: Fate) {
        if message.kind != Kind::Record {
            self.history.push(Event { at: self.now, queue: queue.into(), message, fate });
        }
    }
}

/// A client's message, which expires after so many milliseconds if they are given.
pub fn message(body: impl Into<Bytes>, now: u64, ttl_ms: Option<u64>) -> Message {
    Message { deadline: ttl_ms.map(|ttl| now + ttl), ..Message::new(Kind::Client, body.into()) }
}
