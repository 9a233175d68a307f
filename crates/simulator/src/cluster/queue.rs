//! One queue's messages: how they come in, expire, go out and come back.

use std::collections::VecDeque;

use quorate_proto::v1::{Argument, Value, value};

use super::{Birth, Fate, Message, State};

/// The arguments that the model acts on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub quorum: bool,
    pub message_ttl_ms: Option<u64>,
    /// The oldest message gives way.
    pub max_length: Option<u64>,
    /// An exchange and a routing key.
    pub dead_letters: Option<(String, String)>,
}

pub struct Queue {
    pub vhost: String,
    pub name: String,
    pub arguments: Vec<Argument>,
    pub settings: Settings,
    pub label: String,
    pub ready: VecDeque<Message>,
    pub(super) held: Vec<Held>,
    /// How many clients' messages an adapter has put into it.
    pub refilled: u64,
    /// The last serial that had been given when an adapter last looked at it.
    pub(super) seen: u64,
    /// Whether it has been labelled for a refill, and not audited since.
    pub(super) awaits_audit: bool,
    /// Whether an adapter has begun to consume it.
    pub(super) is_drained: bool,
    /// Its serial tells it from others of its name.
    pub(super) birth: Birth,
    pub leader: usize,
    /// Changes with the leader.
    pub(super) term: u64,
    /// It has no leader before then.
    pub(super) awake_at: u64,
    /// The nodes that have lost their member of it.
    pub(super) absent: Vec<usize>,
    /// The last messages to be acknowledged, each with the time from which the mirrors know of that.
    pub(super) unmirrored: Vec<(u64, Message)>,
}

/// A message that is not acknowledged.
pub(super) struct Held {
    pub channel: u64,
    pub tag: u64,
    pub message: Message,
}

impl Settings {
    pub fn of(arguments: &[Argument], default_queue_type: &str) -> Self {
        let find = |name: &str| arguments.iter().find(|it| it.name == name)?.value.as_ref()?.kind.as_ref();
        let number = |name| match find(name) {
            Some(&value::Kind::Integer(number)) => Some(number as u64),
            _ => None,
        };
        let text = |name| match find(name) {
            Some(value::Kind::Text(text)) => Some(text.clone()),
            _ => None,
        };
        Self {
            quorum: text("x-queue-type").as_deref().unwrap_or(default_queue_type) == "quorum",
            message_ttl_ms: number("x-message-ttl"),
            max_length: number("x-max-length"),
            dead_letters: text("x-dead-letter-exchange").zip(text("x-dead-letter-routing-key")),
        }
    }

    /// With their wire format, as a broker reports them.
    pub fn arguments(&self) -> Vec<Argument> {
        let argument = |name: &str, kind, encoded: &[&[u8]]| Argument {
            name: name.into(),
            value: Some(Value { kind: Some(kind) }),
            encoded: [&[name.len() as u8], name.as_bytes(), &encoded.concat()].concat(),
            ..Argument::default()
        };
        let number = |name, it: u64| argument(name, value::Kind::Integer(it as i64), &[b"l", &it.to_be_bytes()]);
        let text = |name, it: &str| {
            argument(name, value::Kind::Text(it.into()), &[b"S", &(it.len() as u32).to_be_bytes(), it.as_bytes()])
        };
        let all = [
            self.dead_letters.as_ref().map(|(exchange, _)| text("x-dead-letter-exchange", exchange)),
            self.dead_letters.as_ref().map(|(_, key)| text("x-dead-letter-routing-key", key)),
            self.max_length.map(|limit| number("x-max-length", limit)),
            self.message_ttl_ms.map(|ttl| number("x-message-ttl", ttl)),
            self.quorum.then(|| text("x-queue-type", "quorum")),
        ];
        all.into_iter().flatten().collect()
    }

    pub fn queue_type(&self) -> &'static str {
        if self.quorum { "quorum" } else { "classic" }
    }
}

impl Queue {
    pub(super) fn id(&self) -> u64 {
        self.birth.serial
    }

    /// As the one policy of every virtual host has it.
    pub fn is_mirrored(&self) -> bool {
        !self.settings.quorum && !self.name.starts_with("plain")
    }

    /// Ready and unacknowledged.
    pub fn messages(&self) -> impl Iterator<Item = &Message> {
        self.held.iter().map(|held| &held.message).chain(&self.ready)
    }

    /// When it may next do something by itself.
    pub(super) fn next_moment(&self) -> Option<u64> {
        self.ready.front()?.deadline.map(|deadline| deadline.max(self.awake_at))
    }

    /// A classic queue puts a message back in its place, and a quorum queue behind those that came back before it.
    pub(super) fn take_back(&mut self, message: Message) {
        let is_ahead = |other: &&Message| match self.settings.quorum {
            true => other.redelivered,
            false => other.place < message.place,
        };
        let position = self.ready.iter().take_while(is_ahead).count();
        self.ready.insert(position, Message { redelivered: true, ..message });
    }
}

impl State {
    pub fn queue(&self, vhost: &str, name: &str) -> Option<&Queue> {
        self.find(vhost, name).map(|queue| &self.queues[queue])
    }

    pub(super) fn find(&self, vhost: &str, name: &str) -> Option<usize> {
        self.queues.iter().position(|queue| queue.name == name && queue.vhost == vhost)
    }

    pub(super) fn find_by_id(&self, id: u64) -> Option<usize> {
        self.queues.iter().position(|queue| queue.id() == id)
    }

    pub(super) fn enqueue(&mut self, queue: usize, message: Message) {
        let (place, now) = (self.next_serial(), self.now);
        let queue = &mut self.queues[queue];
        let deadline = message.deadline.into_iter().chain(queue.settings.message_ttl_ms.map(|ttl| now + ttl)).min();
        queue.ready.push_back(Message { deadline, redelivered: false, place, ..message });
    }

    /// Only a head expires, or gives way to a length limit. Returns whether any did.
    pub(super) fn expire_heads(&mut self) -> bool {
        let mut changed = false;
        for index in 0..self.queues.len() {
            let queue = &self.queues[index];
            let is_overdue = queue.ready.front().and_then(|head| head.deadline).is_some_and(|at| at <= self.now);
            let overflows = queue.settings.max_length.is_some_and(|limit| queue.ready.len() as u64 > limit);
            if (is_overdue || overflows) && self.answers(queue) {
                self.drop_head(index, is_overdue);
                changed = true;
            }
        }
        changed
    }

    fn drop_head(&mut self, index: usize, expired: bool) {
        let queue = &mut self.queues[index];
        let Some(head) = queue.ready.pop_front() else { return };
        queue.unmirrored.clear();
        self.expired_in_drains += u64::from(expired && queue.is_drained);
        self.nodes[queue.leader].expired_messages += u64::from(expired);
        let (vhost, name, onward) = (queue.vhost.clone(), queue.name.clone(), queue.settings.dead_letters.clone());
        let fate = match onward {
            _ if !expired => Fate::Overflowed,
            Some(_) => Fate::DeadLettered,
            None => Fate::Expired,
        };
        self.record(&name, head.clone(), fate);
        if let Some((exchange, key)) = onward {
            let dead_letter = Message { deadline: None, ..head };
            if !self.route(&vhost, &exchange, &key, dead_letter.clone()) {
                self.record(&key, dead_letter, Fate::Undeliverable);
            }
        }
    }
}
