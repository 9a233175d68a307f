//! Live clients that a quorum queue would treat differently.

use quorate_proto::v1::Consumer;

use crate::planner::{
    causes,
    declaration::Settings,
    findings::Findings,
    host::{Host, Subject},
};

/// What a quorum queue gives a consumer that sets no prefetch limit.
const DEFAULT_PREFETCH: u64 = 2000;

pub fn check_consumers(host: &Host, findings: &mut Findings) {
    for (subject, _) in host.candidates() {
        for consumer in &subject.consumers {
            // The broker refuses the argument whatever its value.
            let cancels = consumer.arguments.iter().any(|name| name == "x-cancel-on-ha-failover");
            let seen = [
                (consumer.global_qos, &causes::GLOBAL_QOS),
                (consumer.exclusive, &causes::EXCLUSIVE_CONSUMER),
                (cancels, &causes::CANCEL_ON_FAILOVER),
                (would_be_capped(subject, consumer), &causes::UNLIMITED_PREFETCH),
            ];
            for (_, cause) in seen.into_iter().filter(|(applies, _)| *applies) {
                let measured = format!("user {} on queue {}", consumer.user, subject.name());
                findings.add_for(subject.id, cause.on("connection", &consumer.connection).measured(measured));
            }
        }
    }
    if !host.thresholds.admitted {
        check_readers(host, findings);
    }
}

fn would_be_capped(subject: &Subject, consumer: &Consumer) -> bool {
    let most = DEFAULT_PREFETCH * subject.consumers.len() as u64;
    consumer.unlimited_prefetch && subject.queue.depth.is_some_and(|depth| depth.unacknowledged > most)
}

fn check_readers(host: &Host, findings: &mut Findings) {
    for reader in &host.vhost.readers {
        let Some(&id) = host.queue_ids.get(reader.queue.as_str()) else { continue };
        let Some(target) = &host.subjects[id].target else { continue };
        let seen = [
            (reader.polls && target.has_single_active_consumer(), &causes::POLLED_SINGLE_ACTIVE),
            (reader.requeues && target.setting("delivery-limit").is_none(), &causes::REQUEUE_ORDER),
        ];
        for (_, cause) in seen.into_iter().filter(|(applies, _)| *applies) {
            let measured = format!("on queue {}", reader.queue);
            findings.add_for(id, cause.on("connection", &reader.connection).measured(measured));
        }
    }
}
