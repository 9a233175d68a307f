use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::Setup;
use crate::planner::{plan, validate};

fn loaded() -> Setup {
    let mut setup = Setup::new();
    setup.queue("orders", 10, json!({}));
    setup
}

#[test]
fn a_healthy_cluster_passes_every_check() {
    let plan = loaded().plan().plan;
    assert!(plan.ready);
    assert!(plan.checks.iter().all(|check| check.status() == CheckStatus::Passed));
}

#[test]
fn an_unreadable_cluster_gets_one_finding_and_no_passed_check() {
    for (version, code) in [("3.10.25", "version-too-old"), ("4.1.0", "version-too-new"), ("", "agent-not-ready")] {
        let mut setup = Setup::new();
        setup.options.queues = vec!["orders".into()];
        let nodes = vec![Node { agent_url: "http://127.0.0.1:1".into(), ..Default::default() }];
        setup.inventory = Inventory { broker_version: version.into(), nodes, ..Default::default() };
        let plan = setup.plan().plan;
        assert_eq!(plan.findings.iter().map(|finding| &finding.code).collect::<Vec<_>>(), [code]);
        assert!(!plan.ready && plan.checks.iter().all(|check| check.status() != CheckStatus::Passed));
    }
}

#[test]
fn an_incomplete_inventory_is_not_an_empty_virtual_host() {
    let mut setup = loaded();
    let without_vhost = plan(&setup.inventory, &setup.options, &setup.thresholds);
    assert_eq!(without_vhost.codes(Severity::Blocker), ["agent-not-ready"]);
    setup.vhost.bindings.push(Binding::default());
    assert_eq!(setup.blockers(), ["agent-not-ready"]);
}

#[test]
fn a_remedy_keeps_the_tags_that_the_login_has() {
    let mut setup = loaded();
    setup.login().tags = vec!["monitoring".into()];
    let planned = setup.plan();
    assert_eq!(
        planned.finding("not-administrator").remedy,
        "rabbitmqctl set_user_tags operator monitoring administrator"
    );
}

#[test]
fn all_findings_come_in_one_pass_and_skipping_lifts_no_system_check() {
    let mut setup = loaded();
    setup.queue("expiring", 0, json!({"x-expires": 1000}));
    setup.health(0).relaxed_redeclaration = false;
    setup.health(1).memory_used = 1 << 32;
    setup.inventory.snapshots_in_progress = vec!["snap-1".into()];
    let system = ["relaxed-checks-off", "memory-high", "snapshot-in-progress"];
    assert_eq!(setup.blockers(), [&system[..], &["queue-expiry"]].concat());
    setup.options.skip_unsuitable = true;
    assert_eq!(setup.blockers(), system);
    assert!(setup.plan().work.moves.is_empty());
}

#[test]
fn balance_is_judged_from_ten_queues_up_and_blocks_only_under_a_limit() {
    let mut setup = Setup::new();
    for number in 0..10 {
        assert!(!setup.plan().codes(Severity::Warning).contains(&"leader-imbalance".into()));
        setup.queue(&format!("q{number}"), 0, json!({})).leader = "a".into();
    }
    assert_eq!(setup.plan().codes(Severity::Warning), ["leader-imbalance"]);
    setup.thresholds.max_leader_skew = Some(2.0);
    assert_eq!(setup.blockers(), ["leader-imbalance"]);
    setup.thresholds = setup.thresholds.once_admitted();
    assert!(setup.plan().plan.ready);
}

#[test]
fn amqp_1_0_blocks_before_3_12_5() {
    for (version, plugin, blocks) in [
        ("3.12.0", "rabbitmq_amqp1_0", true),
        ("3.12.4", "rabbitmq_amqp1_0", true),
        ("3.12.4", "rabbitmq_mqtt", false),
        ("3.12.5", "rabbitmq_amqp1_0", false),
        ("3.13.0", "rabbitmq_amqp1_0", false),
    ] {
        let mut setup = loaded();
        (setup.health(2).broker_version, setup.health(2).plugins) = (version.into(), vec![plugin.into()]);
        assert_eq!(setup.blockers(), &["amqp10-sessions"][..blocks.into()], "{version} {plugin}");
    }
}

#[test]
fn a_node_wide_default_blocks_on_the_one_release_that_lets_it_decide() {
    for (version, of_host, blocks) in [("3.13.3", "", true), ("3.13.3", "classic", false), ("3.13.4", "", false)] {
        let mut setup = loaded();
        setup.vhost.default_queue_type = of_host.into();
        (setup.health(1).broker_version, setup.health(1).default_queue_type) = (version.into(), "quorum".into());
        assert_eq!(setup.blockers(), &["node-default-type"][..blocks.into()], "{version} {of_host}");
    }
}

#[test]
fn replicas_are_compared_with_what_the_policy_asks_for() {
    for (nodes, keys, code) in [
        (5, json!({"ha-mode": "all"}), Some("fewer-replicas")),
        (5, json!({"ha-mode": "exactly", "ha-params": 4}), Some("fewer-replicas")),
        (5, json!({"ha-mode": "nodes", "ha-params": ["n0", "n1", "n2", "n3"]}), Some("fewer-replicas")),
        (5, json!({"ha-mode": "nodes", "ha-params": ["n0", "n1", "n2", "gone"]}), None),
        (5, json!({"ha-mode": "exactly", "ha-params": 2}), None),
        (3, json!({"ha-mode": "exactly", "ha-params": 9}), None),
        (2, json!({"ha-mode": "all"}), Some("two-replicas")),
        (1, json!({"ha-mode": "all"}), None),
    ] {
        let mut setup = Setup::new();
        let node = |number| Node { name: format!("n{number}"), ..setup.inventory.nodes[0].clone() };
        setup.inventory.nodes = (0..nodes).map(node).collect();
        setup.policy("ha", "", "queues", 1, keys.clone());
        setup.queue("orders", 1, json!({}));
        assert_eq!(setup.blockers(), code.as_slice(), "{nodes} {keys}");
    }
}

#[test]
fn a_state_directory_on_its_own_disk_needs_room_only_for_spools() {
    let mut setup = loaded();
    setup.health(0).shared_disk = false;
    setup.health(0).state_disk = Some(Disk { path: "/state".into(), free_bytes: 100, total_bytes: 100 });
    assert!(setup.plan().finding("disk-space").samples[0].measured.ends_with("in /state"));
    setup.options.set_staging(Staging::Queue);
    assert!(setup.plan().plan.ready);
}

#[test]
fn the_login_needs_the_temporary_names_only_when_they_are_used() {
    let mut setup = loaded();
    setup.login().permissions.as_mut().unwrap().configure = "^(orders|quorate\\.)".into();
    assert!(setup.plan().plan.ready);
    setup.options.set_staging(Staging::Queue);
    assert_eq!(setup.blockers(), ["permissions"]);
}

#[test]
fn a_remedy_quotes_names_for_a_shell() {
    let mut setup = Setup::new();
    setup.vhost.name = "it's {name}".into();
    setup.queue("$(reboot)", 1, json!({})).unsynchronised = vec!["b".into()];
    let remedy = setup.plan().finding("unsynchronised").remedy.clone();
    assert!(remedy.ends_with(r"--vhost 'it'\''s {name}' '$(reboot)'"), "{remedy}");
}

#[test]
fn bad_options_are_named() {
    let accepting = |code: &str| Options { accept: vec![code.into()], ..Default::default() };
    assert_eq!(validate(&accepting("message-ttl")), Ok(()));
    for (options, problem) in [
        (accepting("message_ttl"), "is not a finding code"),
        (accepting("length-limit"), "cannot be accepted"),
        (accepting("disk-space"), "cannot be accepted"),
        (Options { tolerance: Some(f64::NAN), ..Default::default() }, "from 0 to 100"),
        (Options { tolerance: Some(100.5), ..Default::default() }, "from 0 to 100"),
        (Options { staging: 9, ..Default::default() }, "staging"),
    ] {
        assert!(validate(&options).unwrap_err().contains(problem));
    }
}
