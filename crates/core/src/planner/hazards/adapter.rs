//! What one move needs, and the adapter cannot do or see.

use quorate_proto::v1::{Declaration, Staging};

use crate::planner::causes;
use crate::planner::declaration::{QUORUM, Settings, render};
use crate::planner::findings::Observation;
use crate::planner::host::{Host, Subject};
use crate::planner::keys::is_behaviour;
use crate::planner::policy::Matches;

pub fn of(host: &Host, subject: &Subject, target: &Declaration, temporary_name: &str) -> Vec<Observation> {
    let able = host.abilities;
    let mut sources = subject.bindings.iter().filter_map(|binding| host.exchanges.get(binding.source.as_str()));
    let ring = sources.find(|exchange| exchange.r#type == "x-consistent-hash").filter(|_| !able.restores_rings);
    let expiry = subject.now.setting("expires").or(target.setting("expires")).filter(|_| !able.keeps_queues_alive);
    let hides_dead_letters =
        !able.counts_quorum_queues && subject.now.text("dead-letter-strategy") == Some("at-least-once");
    let found = [
        ring.map(|ring| subject.shows(&causes::HASH_RING).measured(format!("bound to {}", ring.name))),
        expiry.map(|ms| subject.shows(&causes::NOT_KEPT_ALIVE).measured(format!("expires {}", render(ms)))),
        hides_dead_letters.then(|| subject.shows(&causes::PENDING_DEAD_LETTERS)),
        (!able.sees_inside).then(|| open_tie(host, subject, target, temporary_name)).flatten(),
    ];
    found.into_iter().flatten().collect()
}

/// The broker breaks ties in an order that it does not show.
fn open_tie(host: &Host, subject: &Subject, target: &Declaration, temporary_name: &str) -> Option<Observation> {
    let in_layer = |side: usize, matches: &Matches, kind: &str, matters: fn(&str) -> bool| {
        let layer = &host.policies.layers[side];
        let (first, second) = layer.tie(&matches[side], kind, matters)?;
        Some(format!("{} {} and {}, priority {}", layer.noun(), first.name, second.name, first.priority))
    };
    let in_either = |matches: &Matches, kind: &str| (0..2).find_map(|side| in_layer(side, matches, kind, |_| true));
    let is_staged = host.options.staging() == Staging::Queue;
    let tie = in_either(&subject.matches, &target.r#type)
        // The broker names the policy that a queue has now, but not its operator policy.
        .or_else(|| in_layer(0, &subject.matches, &subject.now.r#type, is_behaviour))
        .or_else(|| in_layer(1, &subject.matches, &subject.now.r#type, |_| true))
        .or_else(|| is_staged.then(|| in_either(&host.policies.matching(temporary_name), QUORUM))?)?;
    Some(subject.shows(&causes::OPEN_TIE).measured(tie))
}
