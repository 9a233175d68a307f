//! What applications and operators do. Each act lands at once.

use quorate_proto::v1::Destination;

use super::channels::Channel;
use super::{Fate, Message, NODES, Queue, State};

impl State {
    /// None while the fence is up.
    pub fn connect(&mut self, node: usize, vhost: &str) -> Option<u64> {
        let is_open = self.is_running(node) && self.vhosts.contains_key(vhost) && !self.is_fenced(vhost);
        is_open.then(|| self.open(Channel { node, vhost: vhost.into(), client: true, ..Channel::default() }))
    }

    pub fn is_connected(&self, client: u64) -> bool {
        self.channels.get(&client).is_some_and(|channel| !channel.broken)
    }

    pub fn disconnect(&mut self, client: u64) {
        self.close(client);
    }

    /// Whether the broker confirmed it.
    pub fn publish(&mut self, vhost: &str, exchange: &str, key: &str, message: Message) -> bool {
        (exchange.is_empty() || self.has_exchange(vhost, exchange)) && self.route(vhost, exchange, key, message)
    }

    /// Takes the head of a queue, and leaves it unacknowledged. A client reads one queue at a time.
    pub fn fetch(&mut self, client: u64, queue: &str) -> Option<Message> {
        let vhost = self.channel(client).ok()?.vhost.clone();
        let queue = self.find(&vhost, queue).filter(|&queue| self.answers(&self.queues[queue]))?;
        self.channel(client).ok()?.queue = Some(self.queues[queue].id());
        self.check_out(client, queue).map(|(_, message)| message)
    }

    /// Acknowledges the oldest message that the client holds.
    pub fn acknowledge(&mut self, client: u64) {
        let Some(queue) = self.queues.iter_mut().find(|it| it.held.iter().any(|held| held.channel == client)) else {
            return;
        };
        queue.unmirrored.clear();
        let oldest = queue.held.extract_if(.., |held| held.channel == client).next();
        if let (Some(held), name) = (oldest, queue.name.clone()) {
            self.record(&name, held.message, Fate::Consumed);
        }
    }

    /// Whether there was a queue to do it to. So for the acts below.
    pub fn purge(&mut self, vhost: &str, name: &str) -> bool {
        let Some(queue) = self.find(vhost, name).filter(|&queue| self.answers(&self.queues[queue])) else {
            return false;
        };
        self.queues[queue].unmirrored.clear();
        let (purged, fate) = (std::mem::take(&mut self.queues[queue].ready), removal(&self.queues[queue]));
        purged.into_iter().for_each(|message| self.record(name, message, fate));
        true
    }

    pub fn delete(&mut self, vhost: &str, name: &str) -> bool {
        let Some(queue) = self.find(vhost, name) else { return false };
        let queue = self.delete_queue(queue);
        queue.messages().for_each(|message| self.record(name, message.clone(), removal(&queue)));
        true
    }

    /// Deletes the quorum queues that have lost most of their members, as their error tells an operator to.
    pub fn delete_dead_queues(&mut self) {
        while let Some(dead) = self.queues.iter().position(|queue| 2 * queue.absent.len() > NODES.len()) {
            self.delete_queue(dead);
        }
    }

    pub fn bind_queue(&mut self, vhost: &str, exchange: &str, key: &str, name: &str) -> bool {
        let bound = self.bind(vhost, exchange, key, Destination { name: name.into(), is_exchange: false }).is_ok();
        self.save();
        bound
    }

    pub fn delete_vhost(&mut self, vhost: &str) -> bool {
        while let Some(name) = self.queues.iter().find(|queue| queue.vhost == vhost).map(|queue| queue.name.clone()) {
            self.delete(vhost, &name);
        }
        self.exchanges.retain(|exchange| exchange.vhost != vhost);
        self.routes.retain(|route| route.vhost != vhost);
        self.channels.retain(|_, channel| channel.vhost != vhost);
        self.vhosts.remove(vhost).is_some()
    }
}

fn removal(queue: &Queue) -> Fate {
    if queue.awaits_audit { Fate::RemovedBeforeAudit } else { Fate::Removed }
}
