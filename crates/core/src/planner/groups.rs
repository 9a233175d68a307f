//! Finds the queues that can dead-letter into one another behind the fence, and so must move together.

use super::{
    host::{Host, Subject},
    routing::{Routes, passes_on, spread},
};

pub struct Groups {
    /// By queue id. 0 means on its own.
    pub numbers: Vec<u32>,
    /// Queues that are not migrating, but feed one that is.
    pub rebuilt: Vec<usize>,
    /// The routes in use, each from a node to those that it feeds.
    pub flows: Vec<Vec<usize>>,
}

impl Groups {
    pub fn new(host: &Host, routes: &Routes, migrating: &[bool]) -> Self {
        let active = active_nodes(host, routes, migrating);
        let mut feeders = vec![Vec::new(); routes.edges.len()];
        for (node, next) in routes.edges.iter().enumerate().filter(|(node, _)| active[*node]) {
            next.iter().for_each(|&next| feeders[next].push(node));
        }
        let starts = (0..migrating.len()).filter(|&queue| migrating[queue]).map(|queue| ((), queue));
        let leads_to_a_move = spread(&feeders, starts, |_| true);

        let mut flows = vec![Vec::new(); routes.edges.len()];
        let mut neighbours = flows.clone();
        for (node, feeders) in feeders.iter().enumerate().filter(|(node, _)| leads_to_a_move[*node].is_some()) {
            for &feeder in feeders {
                flows[feeder].push(node);
                neighbours[feeder].push(node);
                neighbours[node].push(feeder);
            }
        }
        let rebuilt = (0..migrating.len()).filter(|&id| !migrating[id] && leads_to_a_move[id].is_some()).collect();
        Self { numbers: components(&neighbours, migrating.len()), rebuilt, flows }
    }
}

/// The nodes that can emit a message while no client is connected.
fn active_nodes(host: &Host, routes: &Routes, migrating: &[bool]) -> Vec<bool> {
    // Draining a queue can uncover expired messages behind its head. A head that cannot be seen may have a TTL.
    let emits = |subject: &Subject| {
        let may_expire = migrating[subject.id] || subject.now.message_ttl || !host.abilities.sees_inside;
        subject.queue.head_expires || (subject.may_hold_messages() && may_expire)
    };
    let relays = |node: usize| host.subjects.get(node).is_none_or(|s| emits(s) || passes_on(s, migrating[node]));
    let starts = host.subjects.iter().filter(|subject| emits(subject)).map(|subject| ((), subject.id));
    let reached = spread(&routes.edges, starts, relays);
    reached.iter().enumerate().map(|(node, reached)| reached.is_some() && relays(node)).collect()
}

/// Numbers the connected parts of a graph from 1, and gives those of its first `queues` nodes.
fn components(neighbours: &[Vec<usize>], queues: usize) -> Vec<u32> {
    let mut numbers = vec![0; neighbours.len()];
    let mut count = 0;
    for queue in 0..queues {
        if numbers[queue] != 0 || neighbours[queue].is_empty() {
            continue;
        }
        count += 1;
        let mut pending = vec![queue];
        while let Some(node) = pending.pop() {
            if numbers[node] == 0 {
                numbers[node] = count;
                pending.extend(&neighbours[node]);
            }
        }
    }
    numbers.truncate(queues);
    numbers
}
