use proptest::prelude::*;
use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::{Setup, dead_letters_to};

#[test]
fn a_dead_letter_key_narrows_the_route_and_no_key_does_not() {
    for (key, kind, reached) in [
        (Some("failed.eu"), "topic", [true, false]),
        (Some("other"), "direct", [false, true]),
        (Some("other"), "fanout", [true, true]),
        (None, "direct", [true, true]),
    ] {
        let mut setup = Setup::new();
        let mut arguments = json!({"x-dead-letter-exchange": "front"});
        if let Some(key) = key {
            arguments["x-dead-letter-routing-key"] = json!(key);
        }
        setup.queue("work", 1, arguments);
        setup.exchange("front", "direct");
        setup.exchange("alternate", "fanout");
        setup.exchange("back", kind);
        setup.policy("fallback", "^front$", "exchanges", 1, json!({"alternate-exchange": "alternate"}));
        setup.bind("alternate", "", "back");
        for (queue, binding_key) in [("first", "failed.*"), ("second", "other")] {
            setup.queue(queue, 0, json!({}));
            setup.bind("back", binding_key, queue);
        }
        let planned = setup.plan();
        assert_eq!(["first", "second"].map(|queue| planned.step(queue).group != 0), reached, "{key:?} {kind}");
    }
}

#[test]
fn a_feeder_that_cannot_be_rebuilt_blocks_what_it_reaches() {
    let mut setup = Setup::new();
    setup.queue("amq.gen-1", 1, dead_letters_to("work")).head_expires = true;
    setup.queue("work", 1, json!({}));
    setup.queue("other", 1, json!({}));
    assert_eq!(setup.blockers(), ["dead-letter-feeder"]);
    setup.options.skip_unsuitable = true;
    assert_eq!(setup.plan().moved(), ["other"]);
    setup.vhost.queues[0].exclusive = true;
    assert_eq!(setup.plan().moved(), ["other", "work"]);
}

#[test]
fn a_feed_reaches_past_a_queue_only_if_that_queue_can_shed_messages() {
    for (name, kind, limit, is_blocked) in [
        ("amq.rabbitmq.event", "topic", "x-max-length", true),
        ("amq.rabbitmq.event", "topic", "x-unrelated", false),
        ("later", "x-delayed-message", "x-unrelated", true),
    ] {
        let mut setup = Setup::new();
        let mut arguments = dead_letters_to("work");
        arguments[limit] = json!(5);
        setup.queue("plain", 0, arguments);
        setup.queue("work", 0, json!({}));
        setup.exchange(name, kind);
        setup.bind(name, "#", "plain");
        assert_eq!(setup.blockers() == ["connectionless-feed"], is_blocked, "{name} {limit}");
    }
}

const QUEUES: usize = 7;

#[derive(Debug)]
struct Spec {
    migrates: bool,
    has_messages: bool,
    has_ttl: bool,
    dead_letters_to: Option<usize>,
}

fn specs() -> impl Strategy<Value = Vec<Spec>> {
    let spec = (any::<[bool; 3]>(), prop::option::weighted(0.8, 0..QUEUES));
    let spec = spec.prop_map(|([migrates, has_messages, has_ttl], dead_letters_to)| Spec {
        migrates,
        has_messages,
        has_ttl,
        dead_letters_to,
    });
    prop::collection::vec(spec, QUEUES)
}

proptest! {
    #![proptest_config(super::seeded())]

    /// Follows each message that can expire, hop by hop.
    #[test]
    fn exactly_the_queues_on_a_path_into_a_migrating_one_are_grouped_with_it(specs in specs()) {
        let name = |queue: usize| format!("{}{queue}", if specs[queue].migrates { "q" } else { "plain" });
        let mut setup = Setup::new();
        setup.accept(&["message-ttl"]);
        for (queue, spec) in specs.iter().enumerate() {
            let mut arguments = spec.dead_letters_to.map_or(json!({}), |next| dead_letters_to(&name(next)));
            if spec.has_ttl {
                arguments["x-message-ttl"] = json!(1000);
            }
            setup.queue(&name(queue), spec.has_messages.into(), arguments);
        }
        let planned = setup.plan();

        let emits = |queue: usize| specs[queue].has_messages && (specs[queue].migrates || specs[queue].has_ttl);
        let mut is_grouped = [false; QUEUES];
        for start in (0..QUEUES).filter(|&queue| emits(queue)) {
            let mut path = vec![start];
            while let Some(next) = specs[path[path.len() - 1]].dead_letters_to.filter(|_| path.len() <= QUEUES) {
                path.push(next);
                for &queue in path.iter().filter(|_| specs[next].migrates) {
                    is_grouped[queue] = true;
                    prop_assert_eq!(planned.step(&name(queue)).group, planned.step(&name(next)).group);
                }
                if !specs[next].has_ttl && !emits(next) {
                    break;
                }
            }
        }
        for (queue, is_grouped) in is_grouped.into_iter().enumerate() {
            let step: Option<&Move> = planned.work.moves.iter().find(|step| step.queue == name(queue));
            prop_assert_eq!(step.is_some_and(|step| step.group != 0), is_grouped);
            prop_assert_eq!(step.is_some_and(|step| step.source == step.target), is_grouped && !specs[queue].migrates);
        }
    }
}
