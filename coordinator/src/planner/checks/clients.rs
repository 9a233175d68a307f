//! Live consumers that a quorum queue would treat differently, and the links that an outage pauses.

use quorate_proto::v1::QueueName;

use crate::planner::{causes, findings::Findings, host::Host, selection::Selection};

pub fn check_consumers(host: &Host, findings: &mut Findings) {
    for (subject, _) in host.candidates() {
        let consumers = || subject.consumers.iter();
        let global = consumers().filter(|consumer| consumer.global_qos).map(|c| (&causes::GLOBAL_QOS, c));
        let exclusive = consumers().filter(|consumer| consumer.exclusive).map(|c| (&causes::EXCLUSIVE_CONSUMER, c));
        for (cause, consumer) in global.chain(exclusive) {
            let measured = format!("user {} on queue {}", consumer.user, subject.name());
            findings.add_for(subject.id, cause.on("connection", &consumer.connection).measured(measured));
        }
    }
}

pub fn check_links(host: &Host, selection: &Selection, findings: &mut Findings) {
    if !selection.migrating.contains(&true) {
        return;
    }
    let is_here = |queue: &&QueueName| queue.vhost == host.vhost.name;
    for link in &host.inventory.links {
        let queues: Vec<_> = link.queues.iter().filter(is_here).map(|queue| queue.name.as_str()).collect();
        let uses = if queues.is_empty() { String::new() } else { format!("uses {}", queues.join(" and ")) };
        if link.vhost == host.vhost.name || !queues.is_empty() {
            findings.add(causes::LINK_PAUSED.on(&link.kind, &link.name).measured(uses));
        }
    }
}
