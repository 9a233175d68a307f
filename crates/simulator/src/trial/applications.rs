//! Clients that publish and consume whenever they are let in, and the record of what they sent.

use super::scene::{Fixture, OTHER_VHOST, Scene, VHOST};
use crate::cluster::{Cluster, Message, NODES, State, message};
use crate::dice::Dice;

/// On each connection, so that there is traffic each time that the fence is down, and never much.
const ACTS_A_CONNECTION: u32 = 4;
const PREFETCH: u32 = 2;

/// A message that the broker has confirmed. Its number is its place among all of them.
pub struct Sent {
    pub queue: String,
    pub body_bytes: usize,
    pub deadline: Option<u64>,
    pub in_backlog: bool,
    /// Whether a consumer has had it.
    pub delivered: bool,
    /// Whether a consumer has had it from a quorum queue, which takes messages back in an order of its own.
    pub delivered_by_quorum: bool,
}

#[derive(Default)]
struct Client {
    connection: Option<u64>,
    acts: u32,
    held: u32,
}

pub struct Applications {
    dice: Dice,
    /// One for each of the scene's queues.
    clients: Vec<Client>,
    pub sent: Vec<Sent>,
    /// Messages that came a second time without being marked so, each with its queue.
    pub unmarked: Vec<(String, usize)>,
    /// The connection to the other virtual host, which is on the first node.
    pub bystander: Option<u64>,
}

/// None for a message that no application sent.
pub fn number(message: &Message) -> Option<usize> {
    message.body.first_chunk().map(|&number| u16::from_be_bytes(number).into())
}

impl Applications {
    /// Publishes the backlogs, and has each consumer take its fill.
    pub fn start(dice: Dice, scene: &Scene, state: &mut State) -> Self {
        let clients = scene.queues.iter().map(|_| Client::default()).collect();
        let bystander = state.connect(0, OTHER_VHOST);
        state.publish(OTHER_VHOST, "", "a", message(Vec::new(), state.now, None));
        let mut applications = Self { dice, clients, sent: Vec::new(), unmarked: Vec::new(), bystander };
        for (index, queue) in scene.queues.iter().enumerate() {
            for (position, &ttl) in queue.backlog.iter().enumerate() {
                applications.publish(state, queue, ttl, if position == 1 { queue.large_bytes } else { 0 });
            }
            for _ in 0..if queue.has_consumer { PREFETCH } else { 0 } {
                applications
                    .connect(index, state)
                    .into_iter()
                    .for_each(|it| applications.fetch(index, it, queue, state));
            }
        }
        applications.sent.iter_mut().for_each(|sent| sent.in_backlog = true);
        applications
    }

    /// One of them may do one thing.
    pub fn act(&mut self, scene: &Scene, state: &mut State) {
        let index = self.dice.below(scene.queues.len());
        let queue = &scene.queues[index];
        if !(queue.has_publisher || queue.has_consumer) {
            return;
        }
        let Some(connection) = self.connect(index, state).filter(|_| self.clients[index].acts > 0) else { return };
        let client = &mut self.clients[index];
        client.acts -= 1;
        if queue.has_publisher && (!queue.has_consumer || self.dice.percent(50)) {
            let ttl = (queue.can_expire() && self.dice.percent(50)).then(|| self.dice.within(20..500));
            self.publish(state, queue, ttl, 0);
        } else if client.held == PREFETCH || (client.held > 0 && self.dice.percent(50)) {
            client.held -= 1;
            state.acknowledge(connection);
        } else {
            self.fetch(index, connection, queue, state);
        }
    }

    /// Closes them all, without acknowledging what they hold.
    pub fn stop(&mut self, state: &mut State) {
        self.clients.iter_mut().filter_map(|client| client.connection.take()).for_each(|it| state.disconnect(it));
    }

    /// Empties a queue, on a connection of its own.
    pub fn consume_all(&mut self, queue: &str, cluster: &Cluster) {
        let Some(client) = cluster.state().connect(0, VHOST) else { return };
        while let Some(message) = { cluster.state().fetch(client, queue) } {
            self.note_delivery(queue, &message, false);
            cluster.state().acknowledge(client);
        }
        cluster.state().disconnect(client);
    }

    fn connect(&mut self, index: usize, state: &mut State) -> Option<u64> {
        let client = &mut self.clients[index];
        if !client.connection.is_some_and(|connection| state.is_connected(connection)) {
            client.connection.into_iter().for_each(|broken| state.disconnect(broken));
            let connection = state.connect(self.dice.below(NODES.len()), VHOST);
            *client = Client { connection, acts: ACTS_A_CONNECTION, held: 0 };
        }
        client.connection
    }

    fn publish(&mut self, state: &mut State, queue: &Fixture, ttl: Option<u64>, padding: usize) {
        let mut body = Vec::from((self.sent.len() as u16).to_be_bytes());
        body.resize(body.len() + padding, 0xa5);
        let deadline = ttl.into_iter().chain(queue.settings.message_ttl_ms).min().map(|ttl| state.now + ttl);
        let body_bytes = body.len();
        if state.publish(VHOST, queue.exchange, &queue.name, message(body, state.now, ttl)) {
            let (queue, [in_backlog, delivered, delivered_by_quorum]) = (queue.name.clone(), [false; 3]);
            self.sent.push(Sent { queue, body_bytes, deadline, in_backlog, delivered, delivered_by_quorum });
        }
    }

    fn fetch(&mut self, index: usize, connection: u64, queue: &Fixture, state: &mut State) {
        if let Some(message) = state.fetch(connection, &queue.name) {
            self.clients[index].held += 1;
            let from_quorum = state.queue(VHOST, &queue.name).is_some_and(|queue| queue.settings.quorum);
            self.note_delivery(&queue.name, &message, from_quorum);
        }
    }

    fn note_delivery(&mut self, queue: &str, message: &Message, from_quorum: bool) {
        let Some((number, sent)) = number(message).and_then(|it| Some((it, self.sent.get_mut(it)?))) else { return };
        if sent.queue == queue {
            if sent.delivered && !message.redelivered {
                self.unmarked.push((queue.into(), number));
            }
            sent.delivered = true;
            sent.delivered_by_quorum |= from_quorum;
        }
    }
}
