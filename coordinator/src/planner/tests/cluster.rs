use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::Setup;
use crate::planner::validate;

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
fn balance_is_judged_from_ten_queues_up() {
    let mut setup = Setup::new();
    for number in 0..10 {
        assert!(setup.plan().plan.ready);
        setup.queue(&format!("q{number}"), 0, json!({})).leader = "a".into();
    }
    assert_eq!(setup.blockers(), ["leader-imbalance"]);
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
    setup.inventory.login.as_mut().unwrap().permissions.as_mut().unwrap().configure = "^(orders|quorate\\.)".into();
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
