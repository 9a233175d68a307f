//! The broker's end of a channel. What is sent on one takes a moment to land, also after its sender has died.

use std::collections::VecDeque;

use quorate_core::{Fault, Ledger, Result};

use super::queue::Held;
use super::{Kind, Message, Queue, State};

const MAX_TRANSIT_MS: u64 = 6;
/// How long the broker may take to notice that a channel's user is gone.
const MAX_LINGER_MS: u64 = 80;
const MAX_MIRROR_LAG_MS: u64 = 10;

#[derive(Default)]
pub(super) struct Channel {
    pub node: usize,
    pub vhost: String,
    /// Whether it stands for an application's connection.
    pub client: bool,
    /// The move by which it can be evicted.
    pub key: Option<String>,
    /// The queue that it publishes to or reads from.
    pub queue: Option<u64>,
    /// Set while it consumes.
    pub prefetch: Option<u16>,
    /// Delivered, and not yet read.
    pub deliveries: VecDeque<Message>,
    /// Its name and its start, and the term that it depends on, if any.
    pub ledger: Option<(String, u64, Option<u64>)>,
    /// Publishes or acknowledgements that the queue has applied.
    pub applied: u64,
    /// Set once its node or its queue's leader has died.
    pub broken: bool,
    pub publishes: bool,
    /// Whether it has fetched messages one by one, which then come back in any order.
    pub fetches: bool,
    pub last_tag: u64,
    /// Each with the time at which it lands.
    pub commands: VecDeque<(u64, Command)>,
}

pub(super) enum Command {
    Publish(Message),
    /// Every tag up to this one.
    Acknowledge(u64),
    Requeue(u64),
    Close,
}

impl Channel {
    pub fn next_moment(&self) -> Option<u64> {
        self.commands.front().map(|(due, _)| *due)
    }
}

impl State {
    pub(super) fn open(&mut self, channel: Channel) -> u64 {
        if let Some((name, position, term)) = channel.ledger.clone() {
            self.nodes[channel.node].ledgers.insert(name, (Ledger { position, exact: false }, term));
        }
        let id = self.next_serial();
        self.channels.insert(id, channel);
        id
    }

    /// Fails once it is closed or broken.
    pub(super) fn channel(&mut self, id: u64) -> Result<&mut Channel> {
        let channel = self.channels.get_mut(&id).filter(|channel| !channel.broken);
        channel.ok_or_else(|| Fault::unavailable("the channel is closed"))
    }

    pub(super) fn send(&mut self, id: u64, command: Command) {
        let delay = self.dice.within(0..MAX_TRANSIT_MS);
        self.send_after(id, delay, command);
    }

    pub(super) fn abandon(&mut self, id: u64) {
        let delay = self.dice.within(0..MAX_LINGER_MS);
        self.send_after(id, delay, Command::Close);
    }

    fn send_after(&mut self, id: u64, delay: u64, command: Command) {
        if let Some(channel) = self.channels.get_mut(&id) {
            let due = channel.commands.back().map_or(0, |(due, _)| *due).max(self.now + delay);
            channel.commands.push_back((due, command));
        }
    }

    /// Returns whether there were any.
    pub(super) fn apply_due_commands(&mut self) -> bool {
        let is_due = |channel: &Channel| channel.next_moment().is_some_and(|due| due <= self.now);
        let due = self.channels.iter().find(|(_, channel)| is_due(channel)).map(|(&id, _)| id);
        due.is_some_and(|id| self.apply_next(id))
    }

    fn channels_where(&self, is_wanted: impl Fn(&Channel) -> bool) -> Vec<u64> {
        self.channels.iter().filter(|(_, channel)| is_wanted(channel)).map(|(&id, _)| id).collect()
    }

    /// Lets the publishes on their way into a queue land at once.
    pub(super) fn land_publishes(&mut self, queue: Option<u64>) {
        let is_publishing = |channel: &Channel| matches!(channel.commands.front(), Some((_, Command::Publish(_))));
        for id in self.channels_where(|channel| queue.is_some() && channel.queue == queue) {
            while self.channels.get(&id).is_some_and(is_publishing) && self.apply_next(id) {}
        }
    }

    /// Closes these channels, once all that they have sent has landed.
    pub(super) fn close_all(&mut self, is_wanted: impl Fn(&Channel) -> bool) {
        self.channels_where(is_wanted).into_iter().for_each(|id| self.finish(id));
    }

    pub(super) fn finish(&mut self, id: u64) {
        while self.apply_next(id) {}
        self.close(id);
    }

    pub(super) fn apply_next(&mut self, id: u64) -> bool {
        let Some(channel) = self.channels.get_mut(&id) else { return false };
        let (Some((_, command)), queue) = (channel.commands.pop_front(), channel.queue) else { return false };
        match (command, queue.and_then(|queue| self.find_by_id(queue))) {
            (Command::Close, _) => self.close(id),
            // No confirm ever comes from a queue that was deleted.
            (_, None) => self.channels.entry(id).or_default().ledger = None,
            (Command::Publish(message), Some(queue)) => {
                self.queues[queue].refilled += u64::from(message.kind == Kind::Client);
                self.enqueue(queue, message);
                self.channels.entry(id).or_default().applied += 1;
            }
            (Command::Acknowledge(tag), Some(queue)) => {
                let Queue { held, unmirrored, .. } = &mut self.queues[queue];
                let earlier = unmirrored.last().map_or(0, |(mirrored_at, _)| *mirrored_at);
                let mirrored_at = earlier.max(self.now + self.dice.within(0..MAX_MIRROR_LAG_MS));
                let settled = held.extract_if(.., |held| held.channel == id && held.tag <= tag);
                unmirrored.extend(settled.map(|held| (mirrored_at, held.message)));
                self.channels.entry(id).or_default().applied = tag;
            }
            (Command::Requeue(tag), Some(queue)) => {
                let Queue { held, ready, .. } = &mut self.queues[queue];
                ready
                    .extend(held.extract_if(.., |held| held.channel == id && held.tag == tag).map(|held| held.message));
            }
        }
        true
    }

    pub(super) fn close(&mut self, id: u64) {
        let Some(channel) = self.channels.remove(&id) else { return };
        self.give_back(id, channel.fetches);
        if let Some((name, start, term)) = channel.ledger.filter(|_| !channel.broken) {
            let ledger = Ledger { position: start + channel.applied, exact: true };
            self.nodes[channel.node].ledgers.insert(name, (ledger, term));
        }
    }

    fn give_back(&mut self, id: u64, shuffled: bool) {
        for queue in &mut self.queues {
            let mut held: Vec<_> = queue.held.extract_if(.., |held| held.channel == id).collect();
            if shuffled {
                self.dice.shuffle(&mut held);
            }
            held.into_iter().for_each(|held| queue.take_back(held.message));
        }
    }

    /// Takes the queue's head for a channel, and gives its tag.
    pub(super) fn check_out(&mut self, id: u64, queue: usize) -> Option<(u64, Message)> {
        let (channel, queue) = (self.channels.get_mut(&id)?, &mut self.queues[queue]);
        let message = queue.ready.pop_front()?;
        channel.last_tag += 1;
        queue.held.push(Held { channel: id, tag: channel.last_tag, message: message.clone() });
        Some((channel.last_tag, message))
    }

    /// Gives one message to a consumer that has room for it. Returns whether there was one.
    pub(super) fn deliver(&mut self) -> bool {
        let wanted = self.channels.iter().find_map(|(&id, channel)| {
            let (prefetch, index) = (channel.prefetch?, self.find_by_id(channel.queue?)?);
            let queue = &self.queues[index];
            let is_due = queue.ready.front()?.deadline.is_none_or(|deadline| deadline > self.now);
            let has_room = queue.held.iter().filter(|held| held.channel == id).count() < prefetch.into();
            (is_due && has_room && self.answers(queue)).then_some((id, index))
        });
        let Some((id, queue)) = wanted else { return false };
        let message = self.check_out(id, queue).map(|(_, message)| message);
        self.channels.entry(id).or_default().deliveries.extend(message);
        true
    }

    /// Ends the channels of a node that has died. They are out of reach, so nothing can hurry them.
    pub(super) fn cut_channels(&mut self, node: usize) {
        for id in self.channels_where(|channel| channel.node == node) {
            self.break_channel(id);
            self.channels.entry(id).or_default().key = None;
            self.abandon(id);
        }
    }

    /// For a queue that has lost its leader.
    pub(super) fn break_channels(&mut self, queue: u64) {
        self.break_where(|channel| channel.queue == Some(queue));
    }

    /// For a queue that was deleted.
    pub(super) fn break_readers(&mut self, queue: u64) {
        self.break_where(|channel| channel.queue == Some(queue) && !channel.publishes);
    }

    fn break_where(&mut self, is_hit: impl Fn(&Channel) -> bool) {
        for id in self.channels_where(is_hit) {
            self.break_channel(id);
            let fetches = self.channels.entry(id).or_default().fetches;
            self.give_back(id, fetches);
        }
    }

    /// Of what was on its way, the first few commands still land. Only a quorum queue's publishes take their time.
    fn break_channel(&mut self, id: u64) {
        let Some(channel) = self.channels.get_mut(&id).filter(|channel| !channel.broken) else { return };
        let closes = channel.commands.iter().any(|(_, command)| matches!(command, Command::Close));
        channel.commands.retain(|(_, command)| !matches!(command, Command::Close));
        channel.commands.truncate(self.dice.below(channel.commands.len() + 1));
        (channel.broken, channel.prefetch) = (true, None);
        let (publishes, queue) = (channel.publishes, channel.queue.and_then(|queue| self.find_by_id(queue)));
        if !(publishes && queue.is_some_and(|queue| self.queues[queue].settings.quorum)) {
            while self.apply_next(id) {}
        }
        if closes {
            self.abandon(id);
        }
    }
}
