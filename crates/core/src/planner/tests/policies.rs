use proptest::{prelude::*, sample::select};
use quorate_proto::v1::*;
use serde_json::{Value as Json, json};

use super::fixture::Setup;
use crate::definitions;

pub const NAMES: [&str; 6] = ["orders", "orders.eu", "orders+us", "mail", "mail.dead", "audit"];

pub fn import(setup: &mut Setup, file: &str) {
    let added = definitions::parse(file.as_bytes()).unwrap().remove(0).vhost.unwrap();
    setup.vhost.policies.extend(added.policies);
    setup.vhost.operator_policies.extend(added.operator_policies);
}

#[test]
fn losing_only_mirroring_and_storage_keys_is_no_finding() {
    let mut setup = Setup::new();
    let keys = json!({"ha-mode": "exactly", "ha-params": 2, "queue-mode": "lazy", "overflow": "drop-head"});
    setup.policy("storage", "", "all", 1, keys);
    setup.queue("orders", 1, json!({}));
    let plan = setup.plan().plan;
    assert!(plan.ready && plan.companion_policies.is_empty());
}

#[test]
fn a_companion_keeps_the_original_pattern_unless_that_catches_another_queue() {
    let mut setup = Setup::new();
    setup.policy("ha", "^orders", "queues", 3, json!({"ha-mode": "all", "max-length": 5}));
    setup.queue("orders.eu", 1, json!({}));
    let pattern = |setup: &Setup| {
        serde_json::from_str::<Json>(&setup.plan().plan.companion_policies).unwrap()["policies"][0]["pattern"].clone()
    };
    assert_eq!(pattern(&setup), "^orders");
    setup.queue("orders.new", 1, json!({})).r#type = "quorum".into();
    assert_eq!(pattern(&setup), r"^(?:orders\.eu)$");
}

#[test]
fn the_shield_keeps_policies_off_temporary_queues() {
    let mut setup = Setup::new();
    setup.options.set_staging(Staging::Queue);
    setup.policy("cap", "^tmp", "queues", 9, json!({"max-length": 5}));
    setup.vhost.operator_policies.extend(setup.vhost.policies.last().cloned());
    setup.queue("orders", 1, json!({}));
    assert_eq!(setup.blockers(), ["staging-policy"]);
    let file = setup.plan().plan.companion_policies;
    import(&mut setup, &file);
    assert!(setup.plan().plan.ready);
}

#[test]
fn a_pattern_that_cannot_be_evaluated_blocks() {
    let mut setup = Setup::new();
    setup.policy("odd", "^(a+)+$", "queues", 1, json!({"max-length": 5}));
    setup.queue(&format!("{}!", "a".repeat(60)), 0, json!({}));
    assert_eq!(setup.blockers(), ["pattern-unreadable"]);
}

fn definition(keys: Vec<(&'static str, Vec<Json>)>, least: usize) -> impl Strategy<Value = Json> {
    let entries: Vec<_> = keys.into_iter().flat_map(|(key, all)| all.into_iter().map(move |one| (key, one))).collect();
    prop::collection::vec(select(entries), least..4).prop_map(Json::from_iter)
}

pub fn policies() -> impl Strategy<Value = Vec<(&'static str, &'static str, i64, Json)>> {
    let keys = vec![
        ("ha-mode", vec![json!("all"); 3]),
        ("max-length", vec![json!(10), json!(20)]),
        ("expires", vec![json!(1000), json!(9000)]),
        ("overflow", vec![json!("drop-head"), json!("reject-publish")]),
        ("delivery-limit", vec![json!(3)]),
        ("target-group-size", vec![json!(3)]),
    ];
    let patterns = select(&["", "^orders", "^mail$", r"\.", "^(?!mail)"][..]);
    let scopes = select(&["all", "queues", "classic_queues", "quorum_queues"][..]);
    prop::collection::vec((patterns, scopes, 0..3i64, definition(keys, 1)), 0..4)
}

fn queues() -> impl Strategy<Value = Vec<(&'static str, Json)>> {
    let keys = vec![
        ("x-max-length", vec![json!(15)]),
        ("x-expires", vec![json!(5000)]),
        ("x-overflow", vec![json!("drop-head"), json!("reject-publish")]),
    ];
    prop::collection::vec((select(&["classic", "classic", "quorum"][..]), definition(keys, 0)), NAMES.len())
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn companions_remove_every_change_and_touch_no_other_queue(
        operator in policies(), user in policies(), queues in queues(),
    ) {
        let mut setup = Setup::new();
        setup.accept(&["queue-expiry"]);
        for (number, (pattern, scope, priority, keys)) in user.iter().chain(&operator).enumerate() {
            setup.policy(&format!("p{number}"), pattern, scope, *priority, keys.clone());
        }
        setup.vhost.operator_policies = setup.vhost.policies.split_off(1 + user.len());
        for (name, (kind, arguments)) in NAMES.iter().zip(queues) {
            setup.queue(name, 0, arguments).r#type = kind.into();
        }
        let (before, file) = (setup.taken(), setup.plan().plan.companion_policies);
        prop_assert_eq!(file.is_empty(), setup.blockers().is_empty());
        if !file.is_empty() {
            import(&mut setup, &file);
        }
        prop_assert_eq!(setup.blockers(), Vec::<String>::new());
        prop_assert_eq!(setup.taken().vhost.unwrap().queues, before.vhost.unwrap().queues);
    }
}

#[test]
fn before_3_12_7_a_classic_queue_takes_policies_with_quorum_keys() {
    for (version, is_mirrored) in [("3.12.6", true), ("3.12.7", false)] {
        let mut setup = Setup::new();
        (setup.inventory.broker_version, setup.inventory.offline) = (version.into(), true);
        setup.policy("ha", "", "queues", 1, json!({"ha-mode": "all", "max-in-memory-length": 5, "max-length": 9}));
        setup.queue("plain", 0, json!({}));
        let planned = setup.plan();
        assert_eq!(planned.codes(Severity::Blocker), &["policy-change"][..is_mirrored.into()]);
        assert_eq!(planned.plan.companion_policies.contains(r#""max-length": 9"#), is_mirrored);
    }
}
