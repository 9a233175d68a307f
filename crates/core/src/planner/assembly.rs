//! Assembles the operator's half of a plan.

use quorate_proto::v1::{Inventory, Move, Plan, PlannedQueue, Reason, Reopen, Severity, Totals, Verdict, Work};

use super::checklist::Checklist;
use super::findings::Findings;
use super::host::{Host, Subject};
use super::remedies::companion;
use super::selection::Selection;
use super::{checks, estimate, unseen};

const OF_CLOSING: [&str; 2] = [
    "Exclusive queues are deleted when their connections are closed.",
    "A consumer that does not acknowledge loses what is on its way to it when it is closed.",
];
const OF_WHOLE_MESSAGES: [&str; 1] =
    ["A message with a TTL keeps its deadline, and its expiration then shows the time that was left, even if only \
     its queue gave it that TTL. One that falls due during its move expires when it is put back."];
const OF_REPUBLISHING: [&str; 4] = [
    "A copied message shows another exchange name on delivery, unless it came through the default exchange.",
    "A copied message's TTL counts from the refill, so it can expire later than it would have, but never earlier.",
    "A copied message loses its BCC keys, which the broker never shows to a consumer.",
    "A message that was sent by MQTT 5 or AMQP 1.0 keeps only what AMQP 0-9-1 shows of it.",
];
/// What the broker gives no sign of, so that no finding can warn of it.
const UNSEEN_IN_MIGRATION: [&str; 4] = [
    "Each queue gains the argument x-queue-type. If Terraform, Ansible or the Kubernetes topology operator manages \
     it, change that first, as the runbook says: Terraform's next apply would delete the queue with its messages.",
    "A quorum queue puts a requeued message at its tail, unless it has a delivery limit.",
    "A quorum queue with a single active consumer refuses basic.get.",
    "A quorum queue closes the connection of a client that deletes it with if-empty or if-unused.",
];
const UNSEEN_IN_ROLLBACK: [&str; 1] =
    ["A client that declares one of these queues with x-queue-type quorum will be refused with 406. The broker keeps \
     no record of who does."];
const LOST_MARKS: &str = "If Quorate dies just as a drain begins, a message may lose its redelivered flag.";
const EARLY_REOPEN_PRICE: &str = "Clients return before the refill: new messages may overtake the backlog, and a \
                                  crash in that refill may repeat one unconfirmed window. None is lost.";

/// What the operator reads, and what the executor does.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Planned {
    pub plan: Plan,
    /// Has no moves unless the plan is ready.
    pub work: Work,
}

/// The plan for a cluster that could not be read: only the reason why.
pub fn unreadable(inventory: &Inventory, findings: &Findings) -> Planned {
    let findings = findings.grouped(|_| false);
    let plan = Plan {
        vhost: inventory.vhost.as_ref().map(|vhost| vhost.name.clone()).unwrap_or_default(),
        checks: Checklist::Unreadable.sum_up(inventory, &findings, false),
        findings,
        ..Plan::default()
    };
    Planned { plan, work: Work::default() }
}

pub fn assemble(
    host: &Host,
    selection: &Selection,
    mut work: Work,
    mut findings: Findings,
    list: Checklist,
) -> Planned {
    let disks = checks::disk::check(host, &work.moves, &mut findings);
    checks::policies::check_patterns(host, &mut findings);
    // Warnings about a queue that is skipped would describe a change that is not made.
    findings.forget_remarks(|queue| !selection.migrating[queue]);
    let grouped = findings.grouped(|queue| selection.is_chosen(queue));
    let queues = planned_queues(host, selection, &work.moves, &findings);
    let depths_are_known = queues.iter().take(work.moves.len()).all(|queue| queue.messages.and(queue.bytes).is_some());
    let mut checks = list.sum_up(host.inventory, &grouped, depths_are_known);
    unseen::correct(host, &mut checks);
    let plan = Plan {
        vhost: host.vhost.name.clone(),
        ready: grouped.iter().all(|finding| finding.severity() != Severity::Blocker),
        checks,
        findings: grouped,
        totals: Some(totals(&queues, host.inventory.offline)),
        queues,
        // Too little disk for the known backlogs is a finding, but their sum is no upper bound.
        disks: if depths_are_known { disks } else { Vec::new() },
        estimated_outage: (depths_are_known && !host.inventory.offline)
            .then(|| estimate(&work.moves, host.options.staging()).into()),
        companion_policies: companion::file(host, selection, &findings),
        limits: limits(host, list),
        before_upgrade: Vec::new(),
    };
    if !plan.ready {
        work.moves.clear();
    }
    Planned { plan, work }
}

fn limits(host: &Host, list: Checklist) -> Vec<String> {
    let copying = if host.abilities.keeps_messages_whole { &OF_WHOLE_MESSAGES[..] } else { &OF_REPUBLISHING };
    let unseen = if list == Checklist::Rollback { &UNSEEN_IN_ROLLBACK[..] } else { &UNSEEN_IN_MIGRATION };
    let price = (host.options.reopen() == Reopen::Early).then_some(EARLY_REOPEN_PRICE);
    let marks = (!host.abilities.sees_inside).then_some(LOST_MARKS);
    [&OF_CLOSING, copying, unseen].concat().into_iter().chain(marks).chain(price).map(String::from).collect()
}

fn planned_queues(host: &Host, selection: &Selection, moves: &[Move], findings: &Findings) -> Vec<PlannedQueue> {
    let describe = |subject: &Subject| {
        let (verdict, reasons) = verdict(subject, selection, findings);
        Some(PlannedQueue {
            name: subject.name().into(),
            verdict: verdict.into(),
            reasons,
            messages: subject.messages(),
            bytes: subject.bytes(),
            ..PlannedQueue::default()
        })
    };
    let mut rest: Vec<_> = host.subjects.iter().map(describe).collect();
    let moving = moves.iter().filter_map(|step| {
        let queue = rest[*host.queue_ids.get(step.queue.as_str())?].take()?;
        Some(PlannedQueue { node: step.target_node.clone(), rebuilt: step.target == step.source, ..queue })
    });
    let mut queues: Vec<_> = moving.collect();
    queues.extend(rest.into_iter().flatten());
    queues
}

fn verdict(subject: &Subject, selection: &Selection, findings: &Findings) -> (Verdict, Vec<Reason>) {
    if subject.target.is_none() {
        (Verdict::Ineligible, subject.ineligibility().into_iter().collect())
    } else if findings.is_unsuitable(subject.id) {
        (Verdict::Unsuitable, findings.reasons(subject.id))
    } else if selection.is_chosen(subject.id) {
        (Verdict::Migrate, Vec::new())
    } else {
        let text = "The choice of queues or the batch size leaves it for another run.".into();
        (Verdict::NotSelected, vec![Reason { code: "not-selected".into(), text }])
    }
}

fn totals(queues: &[PlannedQueue], offline: bool) -> Totals {
    let with = |verdict| queues.iter().filter(move |queue| queue.verdict() == verdict);
    let count = |verdict| with(verdict).count() as u32;
    let copied = || queues.iter().filter(|queue| queue.verdict() == Verdict::Migrate || queue.rebuilt);
    let sum = |of: fn(&PlannedQueue) -> Option<u64>| copied().map(of).sum::<Option<_>>().filter(|_| !offline);
    Totals {
        queues: queues.len() as u32,
        compatible: count(Verdict::Migrate) + count(Verdict::NotSelected),
        unsuitable: count(Verdict::Unsuitable),
        ineligible: count(Verdict::Ineligible),
        migrating: count(Verdict::Migrate),
        rebuilt: queues.iter().filter(|queue| queue.rebuilt).count() as u32,
        messages: sum(|queue| queue.messages),
        bytes: sum(|queue| queue.bytes),
    }
}
