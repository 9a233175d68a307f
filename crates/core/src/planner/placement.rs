//! Chooses each move's nodes: the new leader, and the keeper of the second spool copy.

use std::collections::{BTreeMap, HashSet};

use quorate_proto::v1::Move;

use super::{declaration::QUORUM, host::Host};

/// `moves` are longest first, and start with their source as their target.
pub fn place(host: &Host, moves: &mut [Move]) {
    let running = host.inventory.nodes.iter().filter(|node| node.running && !node.name.is_empty());
    let nodes: BTreeMap<_, _> = running.map(|node| (node.name.as_str(), 0)).collect();
    spread_leaders(host, moves, nodes.clone());
    choose_peers(moves, nodes);
}

/// Hands the shortest moves of the busiest node to the idlest, until no two differ by more than one leader.
fn spread_leaders(host: &Host, moves: &mut [Move], mut leaders: BTreeMap<&str, u64>) {
    let mut movable: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    let mut replaced = HashSet::new();
    for (position, step) in moves.iter().enumerate().filter(|(_, step)| step.target != step.source) {
        replaced.insert(step.queue.as_str());
        let node = leaders.get_key_value(step.source_node.as_str()).map(|(node, _)| *node);
        if let Some(node) = node.filter(|_| step.target.as_ref().is_some_and(|target| target.r#type == QUORUM)) {
            movable.entry(node).or_default().push(position);
            leaders.entry(node).and_modify(|count| *count += 1);
        }
    }
    for queue in host.vhost.queues.iter().filter(|queue| queue.r#type == QUORUM && !replaced.contains(&*queue.name)) {
        if let Some(count) = leaders.get_mut(queue.leader.as_str()) {
            *count += 1;
        }
    }
    while let Some((&busiest, own)) =
        movable.iter_mut().filter(|(_, own)| !own.is_empty()).max_by_key(|(node, _)| leaders[*node])
        && let Some((&idlest, &least)) = leaders.iter().min_by_key(|(_, count)| **count)
        && leaders[busiest] > least + 1
        && let Some(position) = own.pop()
    {
        moves[position].target_node = idlest.into();
        leaders.entry(busiest).and_modify(|count| *count -= 1);
        leaders.entry(idlest).and_modify(|count| *count += 1);
    }
}

fn choose_peers(moves: &mut [Move], mut held: BTreeMap<&str, u64>) {
    // Those with no choice go first, so that the others can even out the load.
    let (fixed, free): (Vec<_>, Vec<_>) = moves.iter_mut().partition(|step| step.target_node != step.source_node);
    for step in fixed.into_iter().chain(free) {
        let is_fixed = step.target_node != step.source_node;
        let allowed = |node: &str| if is_fixed { node == step.target_node } else { node != step.source_node };
        if let Some((node, bytes)) = held.iter_mut().filter(|(node, _)| allowed(node)).min_by_key(|(_, bytes)| **bytes)
        {
            *bytes = bytes.saturating_add(step.bytes.max(1));
            step.peer_node = (*node).into();
        }
    }
}
