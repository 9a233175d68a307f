//! Builds the executor's half of a plan.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use quorate_proto::v1::{Declaration, Exchange, Move, Reopen, Work};

use super::declaration::{QUORUM, Settings};
use super::findings::Findings;
use super::host::{Host, Subject};
use super::selection::Selection;
use super::{causes, estimate, placement};

pub fn build(host: &Host, selection: &Selection, findings: &Findings) -> Work {
    let migrating = host.candidates().filter(|(subject, _)| selection.migrating[subject.id]);
    let rebuilt = selection.groups.rebuilt.iter().map(|&id| (&host.subjects[id], &host.subjects[id].now));
    let mut moves: Vec<_> = migrating
        .chain(rebuilt)
        .map(|(subject, target)| one_move(host, subject, target, selection.groups.numbers[subject.id]))
        .collect();
    moves.sort_by_key(|step| Reverse(step.estimate.map(|estimate| (estimate.seconds, estimate.nanos))));
    placement::place(host, &mut moves);

    let expires = |subject: &&Subject| {
        let mut declarations = subject.target.iter().filter(|_| selection.migrating[subject.id]).chain([&subject.now]);
        !subject.queue.exclusive && declarations.any(|declaration| declaration.setting("expires").is_some())
    };
    let skipped = host.subjects.iter().filter(|s| selection.is_chosen(s.id) && !selection.migrating[s.id]);
    let why = |subject: &Subject| {
        let reasons =
            findings.reasons(subject.id).into_iter().map(|reason| format!("{}: {}", reason.code, reason.text));
        reasons.collect::<Vec<_>>().join(" ")
    };
    Work {
        moves,
        keep_alive: host.subjects.iter().filter(expires).map(|subject| subject.name().into()).collect(),
        expired_messages: host.healths().map(|(node, health)| (node.into(), health.expired_messages)).collect(),
        memory_budget: host.memory_budget(),
        default_queue_type: host.default_queue_type().unwrap_or_default().into(),
        shares_fence: host.abilities.shares_fence,
        skipped: skipped.map(|subject| (subject.name().into(), why(subject))).collect(),
    }
}

fn one_move(host: &Host, subject: &Subject, target: &Declaration, group: u32) -> Move {
    let either = |has: fn(&Declaration) -> bool| has(&subject.now) || has(target);
    let has_ttl = either(|declaration| declaration.message_ttl);
    let may_be_overtaken = host.options.reopen() == Reopen::Early
        && group == 0
        && !either(Declaration::has_length_limit)
        && !either(Declaration::has_single_active_consumer);
    let is_small_enough = subject.memory_cost().zip(host.browse_limit()).is_some_and(|(cost, limit)| cost <= limit);
    let mut step = Move {
        queue: subject.name().into(),
        source: Some(subject.now.clone()),
        target: Some(target.clone()),
        bindings: subject.bindings.iter().copied().cloned().collect(),
        fragile_exchanges: fragile_exchanges(host, subject),
        // With an unknown depth a plan is blocked or offline, and shows no figure that rests on these zeros.
        messages: subject.messages().unwrap_or(0),
        bytes: subject.bytes().unwrap_or(0),
        redelivered: subject.queue.depth.map_or(0, |depth| depth.redelivered),
        source_node: subject.queue.leader.clone(),
        target_node: subject.queue.leader.clone(),
        group,
        browsable: group == 0 && !has_ttl && is_small_enough,
        drain_early: may_be_overtaken && !has_ttl && subject.consumers.is_empty() && subject.may_hold_messages(),
        refill_late: may_be_overtaken,
        quorum_group_size: host.quorum_group_size(),
        refuses_mixed_priorities: host.is_on_4
            && target.r#type == QUORUM
            && !causes::TWO_PRIORITIES.is_accepted(host.options),
        ..Move::default()
    };
    step.estimate = Some(estimate::of_move(&step, host.options.staging()).into());
    step
}

/// Exchanges that losing a binding would delete or reorder.
fn fragile_exchanges(host: &Host, subject: &Subject) -> Vec<Exchange> {
    let sources: BTreeSet<_> = subject.bindings.iter().map(|binding| binding.source.as_str()).collect();
    let exchanges = sources.into_iter().filter_map(|name| host.exchanges.get(name).copied());
    exchanges.filter(|exchange| exchange.auto_delete || exchange.r#type == "x-consistent-hash").cloned().collect()
}
