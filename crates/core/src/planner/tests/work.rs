use proptest::prelude::*;
use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::{Setup, dead_letters_to};
use crate::planner::{Thresholds, estimate, plan_rollback};

#[test]
fn the_target_keeps_the_encoding_of_the_arguments_that_survive() {
    let mut setup = Setup::new();
    let arguments = json!({"x-queue-type": "classic", "x-max-priority": 5, "x-max-length": 9, "team": "billing"});
    let original = setup.queue("orders", 1, arguments).arguments.clone();
    setup.policy("cap", "", "quorum_queues", 0, json!({"max-length": 20}));
    setup.accept(&["priority-dropped"]);
    let planned = setup.plan();
    let Move { source: Some(source), target: Some(target), .. } = planned.step("orders") else { panic!() };
    assert_eq!(source.arguments, original);
    let mut kept: Vec<_> = target.arguments.iter().map(|argument| argument.encoded.as_slice()).collect();
    kept.sort();
    assert_eq!(kept, [&b"team"[..], b"x-max-length"]);
    assert_eq!(target.max_length, Some(9));
}

#[test]
fn reopening_early_leaves_out_the_queues_that_it_would_harm() {
    let mut setup = Setup::new();
    setup.accept(&["message-ttl"]);
    let queues = [
        ("idle", json!({}), (true, true)),
        ("busy", json!({}), (false, true)),
        ("timed", json!({"x-message-ttl": 60000}), (false, true)),
        ("capped", json!({"x-max-length-bytes": 1 << 30}), (false, false)),
        ("ordered", json!({"x-single-active-consumer": true}), (false, false)),
        ("looped", dead_letters_to("looped"), (false, false)),
    ];
    for (name, arguments, _) in &queues {
        setup.queue(name, 50_000, arguments.clone());
    }
    setup.consume("busy");
    let after = setup.plan();
    assert!(after.work.moves.iter().all(|step| !step.drain_early && !step.refill_late));
    setup.options.set_reopen(Reopen::Early);
    let early = setup.plan();
    for (name, _, expected) in queues {
        assert_eq!((early.step(name).drain_early, early.step(name).refill_late), expected, "{name}");
    }
    assert!(estimate(&early.work.moves, Staging::Spool) < estimate(&after.work.moves, Staging::Spool));
    assert_eq!(early.plan.limits.len(), after.plan.limits.len() + 1);
}

#[test]
fn queues_that_expire_now_or_once_moved_are_kept_alive() {
    let mut setup = Setup::new();
    setup.accept(&["queue-expiry", "policy-change"]);
    setup.policy("later", "^gains", "quorum_queues", 0, json!({"expires": 1000}));
    setup.queue("gains", 0, json!({}));
    setup.queue("plain-expiring", 0, json!({"x-expires": 1000}));
    setup.queue("plain-exclusive", 0, json!({"x-expires": 1000})).exclusive = true;
    setup.queue("lasting", 0, json!({}));
    assert_eq!(setup.plan().work.keep_alive, ["gains", "plain-expiring"]);
}

#[test]
fn a_rollback_restores_the_declaration_and_is_blocked_only_by_loss() {
    let mut setup = Setup::new();
    setup.queue("orders", 5, json!({"x-max-priority": 5, "x-expires": 1000}));
    setup.queue("never-moved", 5, json!({}));
    setup.accept(&["queue-expiry", "unused-expiry", "priority-dropped"]);
    let migrated = setup.plan();
    let rollback = |setup: &Setup| {
        plan_rollback(&setup.taken(), &migrated.work.moves, &Options::default(), &Thresholds::default())
    };

    setup.vhost.queues[0].r#type = "quorum".into();
    setup.vhost.queues[0].arguments.retain(|argument| argument.name == "x-expires");
    setup.bind("amq.direct", "new", "orders");
    setup.health(0).relaxed_redeclaration = false;
    let back = rollback(&setup);
    assert_eq!(back.moved(), ["orders"]);
    assert_eq!(back.step("orders").target, migrated.step("orders").source);
    assert_eq!(back.step("orders").bindings.len(), 1);

    setup.policy("cap", "", "classic_queues", 1, json!({"ha-mode": "all", "max-length": 4}));
    assert_eq!(rollback(&setup).codes(Severity::Blocker), ["length-limit"]);
}

#[test]
fn a_rollback_names_who_may_declare_quorum_queues() {
    let mut setup = Setup::republishing();
    setup.queue("orders", 5, json!({"x-queue-type": "undefined"}));
    let migrated = setup.plan().work.moves;
    setup.vhost.queues[0].r#type = "quorum".into();
    for (name, user) in [("new", "shop"), ("migrated-earlier", "operator")] {
        let queue = setup.queue(name, 0, json!({}));
        (queue.r#type, queue.declared_by) = ("quorum".into(), user.into());
    }
    setup.consume("orders").user = "shop".into();
    setup.vhost.default_queue_type = "quorum".into();
    setup.health(0).overwriting_interceptors = vec!["set_header_timestamp".into()];
    let back = plan_rollback(&setup.taken(), &migrated, &setup.options, &setup.thresholds);
    let samples = &back.finding("declares-quorum").samples;
    assert_eq!(samples.iter().map(|sample| &*sample.kind).collect::<Vec<_>>(), ["user", "virtual host"]);
    assert_eq!(samples[0].measured, "declared the quorum queue new, and consumes orders");
    assert_eq!(back.step("orders").target.as_ref().unwrap().arguments, []);
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn leaders_end_even_and_every_spool_has_a_second_node(
        queues in prop::collection::vec((0..3usize, 0..20_000_000u64), 1..10),
    ) {
        let mut setup = Setup::new();
        for (number, (node, messages)) in queues.into_iter().enumerate() {
            setup.queue(&format!("q{number}"), messages, json!({})).leader = ["a", "b", "c"][node].into();
        }
        let planned = setup.plan();
        let moves = &planned.work.moves;
        let count = |of: fn(&Move) -> &str| ["a", "b", "c"].map(|node| moves.iter().filter(|m| of(m) == node).count());
        let (before, after) = (count(|step| &step.source_node), count(|step| &step.target_node));
        prop_assert!(after.iter().all(|one| after.iter().all(|other| one.abs_diff(*other) <= 1)));
        let handed_over: usize = before.iter().zip(after).map(|(before, after)| before.saturating_sub(after)).sum();
        prop_assert_eq!(moves.iter().filter(|step| step.target_node != step.source_node).count(), handed_over);
        prop_assert!(moves.is_sorted_by(|one, next| one.messages + 10 >= next.messages));
        for step in moves {
            prop_assert!(!step.peer_node.is_empty() && step.peer_node != step.source_node);
            prop_assert!([&step.source_node, &step.peer_node].contains(&&step.target_node));
            prop_assert_eq!(step.browsable, step.messages * 1124 <= 16 << 30);
        }
        setup.vhost.queues.reverse();
        prop_assert_eq!(setup.plan(), planned);
    }
}
