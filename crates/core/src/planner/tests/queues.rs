use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::Setup;

#[test]
fn thousands_of_queues_with_one_cause_are_one_finding() {
    let mut setup = Setup::new();
    for number in 0..3000 {
        setup.queue(&format!("q{number}"), 0, json!({"x-message-ttl": 1000}));
    }
    let planned = setup.plan();
    let finding = planned.finding("message-ttl");
    assert_eq!((finding.count, finding.samples.len()), (3000, 5));
    setup.options.tolerance = Some(0.0);
    assert_eq!(setup.plan().codes(Severity::Accepted), ["message-ttl"]);
}

#[test]
fn an_unknown_depth_is_not_an_empty_queue() {
    let mut setup = Setup::new();
    setup.queue("silent", 0, json!({})).depth = None;
    assert_eq!(setup.blockers(), ["depth-unknown"]);
    let plan = setup.plan().plan;
    assert_eq!((plan.estimated_outage, plan.disks), (None, Vec::new()));
    let disk_space = plan.checks.iter().find(|check| check.name == "disk_space").unwrap();
    assert_eq!(disk_space.status(), CheckStatus::Unchecked);
}

#[test]
fn only_the_chosen_queues_can_block() {
    let mut setup = Setup::new();
    setup.queue("good", 1, json!({}));
    setup.queue("bad", 1, json!({"x-expires": 1000}));
    setup.options.queues = vec!["good".into()];
    assert_eq!(setup.plan().moved(), ["good"]);
    setup.options.queues.push("typo".into());
    assert_eq!(setup.blockers(), ["queue-not-found"]);
}

#[test]
fn a_skipped_queue_takes_no_place_in_a_batch() {
    let mut setup = Setup::new();
    setup.queue("bad", 0, json!({"x-expires": 1000}));
    for (name, messages) in [("small", 1), ("medium", 10), ("large", 100)] {
        setup.queue(name, messages, json!({}));
    }
    setup.options = Options { batch_size: 2, skip_unsuitable: true, ..Default::default() };
    assert_eq!(setup.plan().moved(), ["medium", "small"]);
    assert!(setup.plan().work.skipped["bad"].starts_with("queue-expiry"));
    setup.options.set_batch_order(BatchOrder::LargestFirst);
    assert_eq!(setup.plan().moved(), ["large", "medium"]);
}

#[test]
fn a_full_queue_moves_and_an_overfull_one_does_not() {
    for limit in [json!({"x-max-length": 10}), json!({"x-max-length-bytes": 1000})] {
        let mut setup = Setup::new();
        setup.queue("full", 10, limit.clone());
        assert!(setup.plan().plan.ready);
        setup.queue("overfull", 11, limit);
        assert_eq!(setup.blockers(), ["length-limit"]);
    }
}

#[test]
fn the_expiry_of_an_mqtt_session_blocks_only_where_a_policy_has_a_say() {
    let mut setup = Setup::new();
    setup.queue("mqtt-subscription-doorqos1", 5, json!({"x-expires": 86_400_000}));
    assert_eq!(setup.plan().codes(Severity::Warning), ["session-expiry"]);
    assert_eq!(setup.plan().work.keep_alive, setup.plan().moved());
    assert!(setup.plan().plan.ready);
    setup.policy("short", "", "quorum_queues", 1, json!({"expires": 1000}));
    assert_eq!(setup.blockers(), ["policy-change", "queue-expiry", "unused-expiry"]);
}

#[test]
fn the_broker_wide_fence_looks_at_other_hosts() {
    let mut other = Setup::new();
    other.vhost.name = "other".into();
    other.queue("replies", 5, json!({})).auto_delete = true;
    other.queue("session", 5, json!({"x-expires": 1000}));
    other.consume("replies");
    other.consume("session");
    let mut setup = Setup::new();
    setup.queue("orders", 1, json!({}));
    setup.inventory.other_vhosts.push(other.vhost);
    assert!(setup.plan().plan.ready);
    setup.options.set_fence(Fence::Broker);
    assert_eq!(setup.blockers(), ["expires-elsewhere", "auto-delete"]);
    assert_eq!(setup.plan().finding("auto-delete").samples[0].name, "replies in virtual host other");
}

#[test]
fn the_plan_ends_with_what_is_left_before_the_upgrade() {
    let mut setup = Setup::new();
    setup.queue("guarded", 0, json!({"x-dead-letter-exchange": "failed"}));
    setup.queue("orders", 0, json!({}));
    setup.queue("transient", 0, json!({})).durable = false;
    let left = setup.plan().plan.before_upgrade;
    let left: Vec<_> = left.iter().map(|finding| (&*finding.code, finding.count, &*finding.samples[0].name)).collect();
    assert_eq!(
        left,
        [
            ("still-mirrored", 1, "transient"),
            ("mirroring-policy", 1, "mirror"),
            ("default-delivery-limit", 1, "orders")
        ]
    );
}

#[test]
fn what_clients_were_seen_to_do_is_judged_only_before_the_fence() {
    let mut setup = Setup::republishing();
    setup.accept(&["queue-expiry"]);
    setup.queue("unread", 5, json!({"x-expires": 1000}));
    setup.queue("single", 5, json!({"x-single-active-consumer": true}));
    setup.bind("amq.topic", "#", "single");
    *setup.consume("single") = Consumer {
        queue: "single".into(),
        auto_ack: true,
        protocol: "Web STOMP".into(),
        client_name: "Shovel pull".into(),
        ..Default::default()
    };
    setup.vhost.readers.push(Reader { queue: "single".into(), polls: true, requeues: true, ..Default::default() });
    assert_eq!(
        setup.blockers(),
        ["auto-ack", "unused-expiry", "possible-shovel", "stomp-destination", "polled-single-active", "requeue-order"]
    );
    setup.thresholds = setup.thresholds.once_admitted();
    assert!(setup.plan().plan.ready);
}

#[test]
fn limits_that_a_quorum_queue_keeps_less_exactly_are_warnings() {
    let mut setup = Setup::new();
    setup.queue("capped", 0, json!({"x-max-length": 5, "x-overflow": "reject-publish"}));
    setup.queue("batched", 0, json!({})).depth = Some(Depth { unacknowledged: 2001, ..Default::default() });
    setup.consume("batched").unlimited_prefetch = true;
    assert_eq!(setup.plan().codes(Severity::Warning), ["limit-overshoot", "unlimited-prefetch"]);
}
