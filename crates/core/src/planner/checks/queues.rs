//! What a queue's own definition would lose by becoming a quorum queue.

use std::collections::HashMap;

use quorate_proto::v1::Declaration;

use crate::planner::causes;
use crate::planner::declaration::{Settings, is_dropped, render};
use crate::planner::findings::{Findings, Observation};
use crate::planner::host::{Host, Subject};

pub fn check(host: &Host, findings: &mut Findings) {
    let foreign = &host.inventory.foreign_quorum_queues;
    let taken: HashMap<_, _> = foreign.iter().map(|queue| (internal_name(&queue.vhost, &queue.name), queue)).collect();
    for (subject, target) in host.candidates() {
        let collision = internal_name(&host.vhost.name, subject.name()).and_then(|name| taken.get(&Some(name)));
        let collision = collision.map(|other| {
            subject.shows(&causes::NAME_COLLISION).measured(format!("{} in virtual host {}", other.name, other.vhost))
        });
        let seen =
            collision.into_iter().chain(unsuitable_settings(subject, target)).chain(dropped_arguments(host, subject));
        let seen = seen.chain(unused_expiry(host, subject, target)).chain(overshoot(subject, target));
        let seen = seen.chain(on_4(subject, target).filter(|_| host.is_on_4));
        seen.for_each(|seen| findings.add_for(subject.id, seen));
    }
    for subject in host.subjects.iter().filter(|subject| subject.is_mirrored()) {
        if let Some(reason) = subject.ineligibility() {
            findings.add(subject.shows(&causes::CANNOT_BE_QUORUM).measured(reason.text));
        }
    }
}

/// The name of a quorum queue's Erlang process. One too long for an atom is replaced by a unique one.
fn internal_name(vhost: &str, queue: &str) -> Option<String> {
    Some(format!("{}_{queue}", if vhost == "/" { "%2F" } else { vhost })).filter(|name| name.len() <= 255)
}

fn unsuitable_settings(subject: &Subject, target: &Declaration) -> Vec<Observation> {
    let mut found = Vec::new();
    let expiry =
        if expires_with_its_session(subject, target) { &causes::SESSION_EXPIRY } else { &causes::QUEUE_EXPIRY };
    for (key, only_value, cause) in [
        ("overflow", Some("reject-publish-dlx"), &causes::REJECT_PUBLISH_DLX),
        ("message-ttl", None, &causes::MESSAGE_TTL),
        ("expires", None, expiry),
    ] {
        let described = [(&subject.now, ""), (target, " as a quorum queue")].into_iter().find_map(|(side, when)| {
            let value = side.setting(key).filter(|_| only_value.is_none() || side.text(key) == only_value)?;
            let origin = if side.argument(key) == Some(value) { "argument" } else { "policy" };
            Some(format!("{key} {} by {origin}{when}", render(value)))
        });
        found.extend(described.map(|measured| subject.shows(cause).measured(measured)));
    }
    found
}

/// The MQTT plugin sets such an expiry. Only a device's consuming renews it, whatever the type of the queue.
fn expires_with_its_session(subject: &Subject, target: &Declaration) -> bool {
    subject.is_mqtt_session()
        && [&subject.now, target].iter().all(|side| !side.effective_policy.contains_key("expires"))
}

/// Behind the fence no queue has a consumer.
fn unused_expiry(host: &Host, subject: &Subject, target: &Declaration) -> Option<Observation> {
    if expires_with_its_session(subject, target) {
        return None;
    }
    let expiry = target.number("expires").filter(|_| subject.consumers.is_empty() && !host.thresholds.admitted)?;
    let backlog = subject.messages().filter(|&count| count > 0)?;
    Some(subject.shows(&causes::UNUSED_EXPIRY).measured(format!("{backlog} messages, expires {expiry}")))
}

fn overshoot(subject: &Subject, target: &Declaration) -> Option<Observation> {
    let rejects = target.has_length_limit() && target.text("overflow") == Some("reject-publish");
    rejects.then(|| subject.shows(&causes::LIMIT_OVERSHOOT))
}

/// What every quorum queue of RabbitMQ 4 does, and a classic queue does not.
fn on_4(subject: &Subject, target: &Declaration) -> impl Iterator<Item = Observation> {
    let drops = ["delivery-limit", "dead-letter-exchange"].iter().all(|key| target.setting(key).is_none());
    let ignores_priorities = subject.now.argument("max-priority").is_none();
    [
        (drops, &causes::GAINS_DELIVERY_LIMIT),
        (ignores_priorities && subject.may_hold_messages(), &causes::GAINS_PRIORITIES),
    ]
    .map(|(applies, cause)| applies.then(|| subject.shows(cause)))
    .into_iter()
    .flatten()
}

fn dropped_arguments(host: &Host, subject: &Subject) -> Vec<Observation> {
    let dropped = subject.queue.arguments.iter().filter(|argument| is_dropped(argument));
    let (priority, others): (Vec<_>, Vec<_>) = dropped.map(|a| a.name.as_str()).partition(|&n| n == "x-max-priority");
    let of_priority = if host.is_on_4 { &causes::TWO_PRIORITIES } else { &causes::PRIORITY_DROPPED };
    [(of_priority, priority), (&causes::ARGUMENT_DROPPED, others)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(cause, names)| subject.shows(cause).measured(names.join(", ")))
        .collect()
}
