//! Nodes that die and come back, and what goes with them.

use quorate_core::{Fault, Result};

use super::{Fate, NODES, Node, Queue, State};

const MAX_ELECTION_MS: u64 = 300;

impl State {
    pub fn is_running(&self, node: usize) -> bool {
        !self.nodes[node].down
    }

    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..NODES.len()).filter(|&node| self.is_running(node))
    }

    pub(super) fn require_running(&self, node: usize) -> Result<()> {
        if self.is_running(node) { Ok(()) } else { Err(Fault::Unavailable(format!("{} is down", NODES[node]))) }
    }

    /// The running nodes that have a copy of the queue.
    pub(super) fn replicas(&self, queue: &Queue) -> impl Iterator<Item = usize> {
        let is_replicated = queue.settings.quorum || queue.is_mirrored();
        self.running().filter(move |node| (is_replicated || *node == queue.leader) && !queue.absent.contains(node))
    }

    pub fn answers(&self, queue: &Queue) -> bool {
        let has_majority = || self.replicas(queue).count() > NODES.len() / 2;
        self.now >= queue.awake_at && self.is_running(queue.leader) && (!queue.settings.quorum || has_majority())
    }

    pub(super) fn require_answer(&self, queue: &Queue) -> Result<()> {
        if self.answers(queue) { Ok(()) } else { Err(Fault::Unavailable(format!("{:?} has no leader", queue.name))) }
    }

    /// As `kill -9` of all of these at once.
    pub fn kill(&mut self, nodes: &[usize]) {
        let nodes: Vec<_> = nodes.iter().copied().filter(|&node| self.is_running(node)).collect();
        for &node in &nodes {
            self.nodes[node] = Node { down: true, ..Node::default() };
            self.vhosts.values_mut().for_each(|vhost| vhost.saw_lift[node] = None);
            for queue in self.queues.iter_mut().filter(|queue| queue.settings.quorum) {
                if queue.birth.saved_at > self.now && !queue.absent.contains(&node) && self.dice.percent(60) {
                    queue.absent.push(node);
                }
            }
            self.cut_channels(node);
        }
        for queue in 0..self.queues.len() {
            if nodes.contains(&self.queues[queue].leader) || !self.answers(&self.queues[queue]) {
                self.depose(queue);
            }
        }
        if self.running().next().is_none() {
            self.lose_what_is_not_saved();
        }
        self.elect();
    }

    pub fn start(&mut self, node: usize) {
        self.nodes[node].down = false;
        self.elect();
    }

    /// A classic queue's next leader may lack its last acknowledgements, and takes every message for delivered.
    fn depose(&mut self, index: usize) {
        self.break_channels(self.queues[index].id());
        let term = self.next_serial();
        let queue = &mut self.queues[index];
        queue.term = term;
        if !queue.settings.quorum {
            let mut unmirrored = std::mem::take(&mut queue.unmirrored);
            unmirrored.retain(|(mirrored_at, _)| *mirrored_at > self.now);
            let known = self.dice.below(unmirrored.len() + 1);
            unmirrored.drain(known..).for_each(|(_, message)| queue.take_back(message));
            queue.ready.iter_mut().for_each(|message| message.redelivered = true);
        }
    }

    /// A classic queue whose last copy has stopped waits for that one.
    fn elect(&mut self) {
        for index in 0..self.queues.len() {
            let queue = &self.queues[index];
            let candidates: Vec<_> = self.replicas(queue).collect();
            let is_stranded = !queue.settings.quorum && queue.awake_at == u64::MAX;
            let (leader, awake_at) = match candidates.contains(&queue.leader) {
                true if queue.awake_at != u64::MAX => continue,
                true => (queue.leader, self.now),
                false if candidates.is_empty() || is_stranded => (queue.leader, u64::MAX),
                false => (self.dice.pick(&candidates), self.now + self.dice.within(0..MAX_ELECTION_MS)),
            };
            (self.queues[index].leader, self.queues[index].awake_at) = (leader, awake_at);
        }
    }

    /// The newest definitions, from some point on, and every transient exchange.
    fn lose_what_is_not_saved(&mut self) {
        let births = self.queues.iter().map(|queue| queue.birth).chain(self.routes.iter().map(|route| route.birth));
        let unsaved = births.filter(|birth| birth.saved_at > self.now).map(|birth| birth.serial);
        let first_lost = self.dice.pick(&unsaved.chain([u64::MAX]).collect::<Vec<_>>());
        self.routes.retain(|route| route.birth.serial < first_lost);
        for queue in self.queues.extract_if(.., |queue| queue.id() >= first_lost).collect::<Vec<_>>() {
            queue.messages().for_each(|message| self.record(&queue.name, message.clone(), Fate::Crashed));
        }
        for exchange in self.exchanges.extract_if(.., |exchange| !exchange.durable).collect::<Vec<_>>() {
            self.routes.retain(|route| !route.leads_to(&exchange.vhost, &exchange.name, true));
        }
        self.save();
    }
}
