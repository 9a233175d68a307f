use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::{Setup, dead_letters_to};

#[test]
fn a_shovel_that_follows_exchanges_blocks_only_where_messages_may_be_copied() {
    let mut setup = Setup::republishing();
    setup.queue("outbox", 0, json!({}));
    let queue = Some(QueueName { vhost: "shop".into(), name: "outbox".into() });
    setup.inventory.shovel_sources.push(ShovelSource {
        shovel: "s".into(),
        queue,
        local: true,
        follows_exchange: true,
    });
    assert!(setup.plan().plan.ready);
    setup.queue("retry", 1, dead_letters_to("outbox"));
    assert_eq!(setup.blockers(), ["shovel-exchange"]);
    setup.inventory.shovel_sources[0].follows_exchange = false;
    assert!(setup.plan().plan.ready);
}

#[test]
fn exchanges_are_judged_by_what_a_new_binding_does() {
    for (kind, code) in
        [("x-lvc", Some("history-exchange")), ("x-homemade", Some("unknown-exchange")), ("x-jms-topic", None)]
    {
        let mut setup = Setup::new();
        setup.queue("orders", 0, json!({}));
        setup.exchange("source", kind);
        setup.bind("source", "", "orders");
        assert_eq!(setup.blockers(), code.as_slice());
    }
}

#[test]
fn a_delayed_will_and_an_overlong_name_stay_classic() {
    let mut setup = Setup::new();
    setup.queue("mqtt-will-door", 1, json!({}));
    setup.queue(&format!("mqtt-subscription-{}qos1", "d".repeat(250)), 1, json!({}));
    assert_eq!(setup.blockers(), ["delayed-will", "not-amqp"]);
}

#[test]
fn death_counts_that_would_start_again_block_queues_in_a_retry_loop() {
    let mut setup = Setup::republishing();
    setup.health(0).death_counts_restart = true;
    setup.queue("work", 1, dead_letters_to("plain-retry"));
    setup.queue("plain-retry", 0, json!({}));
    assert!(setup.plan().plan.ready);

    setup.vhost.queues.pop();
    setup.queue("plain-retry", 1, dead_letters_to("work")).head_expires = true;
    assert_eq!(setup.blockers(), ["dead-letter-feeder", "death-count"]);
    setup.accept(&["death-count"]);
    assert_eq!(setup.plan().moved(), ["plain-retry", "work"]);
}
