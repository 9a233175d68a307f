use quorate_proto::v1::*;
use serde_json::json;

use super::fixture::{Setup, dead_letters_to};
use crate::model::AMQP_ABILITIES;
use crate::planner::{Planned, plan_rollback};

/// As the management API shows the fixture's cluster.
fn outside(version: &str) -> Setup {
    let mut setup = Setup::republishing();
    setup.options.set_staging(Staging::Queue);
    let relaxed_redeclaration = ["a", "b", "c"].map(|node| (node.into(), true)).into();
    setup.inventory.scratch_queue = Some(ScratchQueue { relaxed_redeclaration, replicas: 3, failure: String::new() });
    (setup.inventory.abilities, setup.inventory.broker_version) = (Some(AMQP_ABILITIES), version.into());
    for node in 0..3 {
        let health = setup.health(node);
        (health.broker_version, health.from_outside) = (version.into(), true);
        (health.relaxed_redeclaration, health.quorum_group_size) = (false, 0);
    }
    setup
}

fn loaded(version: &str) -> Setup {
    let mut setup = outside(version);
    setup.queue("orders", 10, json!({}));
    setup
}

fn scratch(setup: &mut Setup) -> &mut ScratchQueue {
    setup.inventory.scratch_queue.as_mut().unwrap()
}

/// Beyond those that never are.
fn unchecked(planned: &Planned) -> Vec<&str> {
    let never = ["boot_definitions", "interceptors", "static_shovels", "polling_and_requeuing"];
    let checks = planned.plan.checks.iter().filter(|check| check.status() == CheckStatus::Unchecked);
    let (always, others): (Vec<_>, Vec<_>) = checks.map(|check| &*check.name).partition(|name| never.contains(name));
    assert_eq!(always, never);
    others
}

/// The change blocks with this finding, which points to agents, and agents are not blocked by it.
fn needs_agents(code: &str, change: impl Fn(&mut Setup)) -> Setup {
    let (mut with_agents, mut setup) = (Setup::new(), loaded("3.13.7"));
    with_agents.queue("orders", 10, json!({}));
    change(&mut with_agents);
    change(&mut setup);
    assert_eq!((with_agents.blockers(), setup.blockers()), (vec![], vec![code.to_owned()]));
    let Finding { summary, remedy, .. } = setup.plan().finding(code).clone();
    assert!((summary + &remedy).to_lowercase().contains("agents"));
    setup
}

#[test]
fn supported_versions_go_by_the_adapter() {
    for (version, code) in
        [("3.11.15", Some("version-too-old")), ("3.11.16", None), ("4.2.9", None), ("4.3.0", Some("version-too-new"))]
    {
        let mut setup = loaded(version);
        setup.inventory.khepri_enabled = Some(true);
        assert_eq!(setup.blockers(), code.as_slice(), "{version}");
    }
}

#[test]
fn an_older_broker_gets_every_other_check_and_companions_that_it_can_import() {
    let mut setup = loaded("3.10.8");
    setup.inventory.scratch_queue = None;
    setup.policy("capped", "^orders", "queues", 1, json!({"ha-mode": "all", "max-length": 50}));
    assert_eq!(setup.blockers(), ["version-too-old", "policy-change"]);
    let planned = setup.plan();
    assert_eq!(planned.finding("version-too-old").samples[0].limit, "3.11.16 to 4.2");
    assert_eq!(unchecked(&planned), ["relaxed_checks_setting"]);
    let policy = &serde_json::from_str::<serde_json::Value>(&planned.plan.companion_policies).unwrap()["policies"][0];
    assert_eq!(policy["apply-to"], "queues");
    assert_eq!(policy["definition"], json!({"max-length": 50, "queue-leader-locator": "client-local"}));
}

#[test]
fn a_hash_ring_and_a_broker_fence_need_agents() {
    needs_agents("hash-ring", |setup| {
        setup.exchange("ring", "x-consistent-hash");
        setup.bind("ring", "1", "orders");
    });
    let mut setup = needs_agents("broker-fence", |setup| setup.options.set_fence(Fence::Broker));
    setup.vhost.queues.clear();
    assert!(setup.plan().plan.ready);
}

#[test]
fn a_queue_of_the_type_undefined_blocks_only_if_it_stays_and_the_default_is_set() {
    let mut setup = needs_agents("undefined-type", |setup| {
        setup.queue("local", 0, json!({"x-queue-type": "undefined"}));
        setup.options.queues = vec!["orders".into()];
    });
    setup.options.set_default_queue_type(DefaultQueueType::Keep);
    assert!(setup.plan().plan.ready);
    setup.options.set_default_queue_type(DefaultQueueType::Classic);
    setup.options.queues.clear();
    assert!(setup.plan().plan.ready);
}

#[test]
fn an_expiry_blocks_a_move_and_can_be_accepted_for_a_queue_that_stays() {
    let mut setup = needs_agents("not-kept-alive", |setup| {
        setup.queue("brief", 0, json!({"x-expires": 1000}));
        setup.accept(&["queue-expiry"]);
    });
    setup.options.skip_unsuitable = true;
    assert_eq!(setup.blockers(), ["may-expire"]);
    setup.accept(&["may-expire"]);
    assert_eq!((setup.plan().moved(), setup.plan().work.keep_alive.len()), (vec!["orders"], 0));
}

#[test]
fn at_least_once_dead_lettering_blocks_only_the_way_back() {
    let mut setup = outside("3.13.7");
    setup.queue("orders", 1, json!({"x-dead-letter-strategy": "at-least-once"}));
    setup.accept(&["policy-change"]);
    let moves = setup.plan().work.moves;
    setup.vhost.queues[0].r#type = "quorum".into();
    let back = plan_rollback(&setup.taken(), &moves, &setup.options, &setup.thresholds);
    assert_eq!((moves.len(), back.codes(Severity::Blocker)), (1, vec!["pending-dead-letters".into()]));
}

#[test]
fn a_quorum_queue_has_to_be_counted_only_behind_the_fence() {
    let mut setup = loaded("3.13.7");
    let moves = setup.plan().work.moves;
    (setup.vhost.queues[0].r#type, setup.vhost.queues[0].depth) = ("quorum".into(), None);
    let back = |thresholds| plan_rollback(&setup.taken(), &moves, &setup.options, &thresholds);
    assert_eq!(back(setup.thresholds.clone()).moved(), ["orders"]);
    assert_eq!(back(setup.thresholds.once_admitted()).codes(Severity::Blocker), ["depth-unknown"]);
}

#[test]
fn a_missing_impersonator_tag_blocks_a_backlog_until_it_is_accepted() {
    let mut setup = needs_agents("impersonator-needed", |setup| setup.login().tags = vec!["administrator".into()]);
    setup.vhost.queues[0].bytes_unknown = true;
    assert_eq!(setup.blockers(), ["impersonator-needed"]);
    setup.accept(&["impersonator-needed"]);
    assert_eq!((setup.plan().moved(), setup.plan().codes(Severity::Warning)), (vec!["orders"], vec![]));
}

#[test]
fn what_cannot_be_declared_again_exactly_blocks() {
    needs_agents("not-amqp", |setup| setup.queue("odd", 0, json!({"note": null})).arguments[0].encoded.clear());
    needs_agents("not-amqp", |setup| _ = setup.queue("..", 0, json!({})));
}

#[test]
fn a_tie_blocks_where_the_winner_has_to_be_known() {
    for pattern in ["^orders", "^tmp_"] {
        needs_agents("open-policy-tie", |setup| {
            setup.policy("one", pattern, "quorum_queues", 0, json!({"queue-leader-locator": "balanced"}));
            setup.policy("other", pattern, "quorum_queues", 0, json!({"queue-version": 2}));
        });
    }
    let mut setup = loaded("3.13.7");
    setup.policy("two", "", "queues", 0, json!({"ha-mode": "exactly", "ha-params": 2}));
    assert!(setup.plan().plan.ready);
}

#[test]
fn a_backlog_whose_head_is_unseen_may_dead_letter() {
    let mut setup = loaded("3.13.7");
    setup.queue("plain-empty", 0, dead_letters_to("orders"));
    setup.queue("plain-full", 1, dead_letters_to("orders"));
    assert_eq!(setup.plan().moved(), ["orders", "plain-full"]);
}

#[test]
fn expiry_that_cannot_be_counted_is_a_warning_without_a_tolerance() {
    let mut setup = outside("3.13.7");
    setup.queue("timed", 1, json!({"x-message-ttl": 1000}));
    setup.accept(&["message-ttl"]);
    assert_eq!(setup.plan().codes(Severity::Warning), ["ttl-restarts", "expiry-uncounted"]);
    setup.options.tolerance = Some(5.0);
    assert_eq!(setup.plan().codes(Severity::Warning), ["ttl-restarts"]);
}

#[test]
fn the_scratch_queue_stands_in_for_the_nodes_settings() {
    let mut setup = loaded("3.13.7");
    assert_eq!((setup.blockers(), unchecked(&setup.plan())), (vec![], vec![]));
    scratch(&mut setup).relaxed_redeclaration.insert("b".into(), false);
    scratch(&mut setup).replicas = 1;
    assert_eq!(setup.blockers(), ["relaxed-checks-off", "fewer-replicas"]);
    *scratch(&mut setup) = ScratchQueue { failure: "the queue limit is reached".into(), ..Default::default() };
    assert_eq!(setup.blockers(), ["relaxed-checks-unknown"]);
    assert_eq!(unchecked(&setup.plan()), ["relaxed_checks_setting"]);
    setup.thresholds = setup.thresholds.once_admitted();
    assert!(setup.plan().plan.ready);
}

#[test]
fn without_statistics_nothing_passes_or_reads_as_zero() {
    let mut setup = loaded("3.13.7");
    (setup.health(1).memory_limit, setup.health(1).memory_used, setup.health(1).data_disk) = (0, 0, None);
    (setup.vhost.connections, setup.vhost.consumers_unknown) = (1, true);
    let planned = setup.plan();
    let checks = "cluster_health disk_space active_alarms memory_usage closing_clients live_consumers shovel_plugin";
    assert_eq!((planned.plan.ready, unchecked(&planned).join(" ")), (true, checks.into()));
    assert_eq!(planned.work.memory_budget, setup.thresholds.memory_budget);
    setup.queue("plain-replies", 1, json!({})).auto_delete = true;
    assert_eq!(setup.blockers(), ["auto-delete"]);
}

#[test]
fn one_directory_takes_the_spools_of_all_nodes() {
    let mut setup = loaded("3.13.7");
    setup.queue("invoices", 10, json!({}));
    setup.options.set_staging(Staging::Spool);
    let state_disk = Some(Disk { path: "/state".into(), free_bytes: 15_000, total_bytes: 15_000 });
    (setup.health(2).shared_disk, setup.health(2).state_disk) = (false, state_disk);
    assert_eq!(setup.blockers(), ["disk-space"]);
    setup.vhost.queues.pop();
    assert_eq!((setup.blockers(), unchecked(&setup.plan())), (vec![], vec![]));
}

#[test]
fn unknown_bytes_are_shown_as_such_and_block_only_under_a_new_limit() {
    let mut setup = outside("3.13.7");
    setup.queue("orders", 10, json!({"x-max-length-bytes": 5000})).bytes_unknown = true;
    let planned = setup.plan();
    assert_eq!((planned.plan.ready, unchecked(&planned)), (true, vec!["disk_space"]));
    assert_eq!(planned.plan.totals.map(|totals| (totals.messages, totals.bytes)), Some((Some(10), None)));
    assert_eq!(planned.plan.estimated_outage, None);
    setup.policy("lower", "^orders", "quorum_queues", 0, json!({"max-length-bytes": 4000}));
    assert_eq!(setup.blockers(), ["length-limit", "policy-change"]);
}

#[test]
fn a_login_that_cannot_read_the_virtual_host_is_told_what_it_lacks() {
    let mut setup = outside("3.13.7");
    (setup.inventory.access_refused, setup.login().permissions) = (true, None);
    setup.login().tags = vec!["monitoring".into()];
    assert_eq!(setup.blockers(), ["not-administrator"]);
    assert!(setup.plan().plan.checks.iter().all(|check| check.status() != CheckStatus::Passed));
}

#[test]
fn unmirrored_queues_move_when_asked_for_and_always_on_4() {
    let (mut with_agents, mut on_4) = (Setup::new(), outside("4.2.5"));
    for setup in [&mut with_agents, &mut on_4] {
        setup.queue("plain", 0, json!({}));
        setup.queue("plain-transient", 0, json!({})).durable = false;
    }
    assert_eq!((with_agents.plan().moved(), on_4.plan().moved()), (vec![], vec!["plain"]));
    with_agents.options.include_unmirrored = true;
    assert_eq!(with_agents.plan().moved(), ["plain"]);
}

#[test]
fn on_4_a_mirroring_policy_mirrors_nothing() {
    let mut setup = loaded("4.2.5");
    scratch(&mut setup).replicas = 1;
    let planned = setup.plan();
    assert_eq!((planned.moved(), planned.plan.before_upgrade.len()), (vec!["orders"], 0));
}

#[test]
fn on_4_a_quorum_queue_has_a_delivery_limit_and_priorities() {
    let mut setup = loaded("4.2.5");
    assert_eq!(setup.plan().codes(Severity::Warning), ["gains-delivery-limit", "gains-priorities"]);
    setup.vhost.queues.clear();
    setup.queue("orders", 0, json!({}));
    setup.policy("unlimited", "^orders", "quorum_queues", 0, json!({"delivery-limit": -1}));
    assert_eq!((setup.blockers(), setup.plan().codes(Severity::Warning)), (vec![], vec![]));
    setup.queue("ranked", 0, json!({"x-max-priority": 10}));
    assert_eq!(setup.blockers(), ["two-priorities"]);
}

#[test]
fn on_4_messages_above_the_default_size_block() {
    for (version, blocks) in [("3.13.7", false), ("4.2.5", true)] {
        let mut setup = loaded(version);
        setup.vhost.queues[0].depth = Some(Depth { ready: 2, ready_bytes: 34 << 20, ..Default::default() });
        assert_eq!(setup.blockers(), &["message-size"][..blocks.into()]);
        assert_eq!(unchecked(&setup.plan()), &["message_size"][..blocks.into()]);
    }
}

#[test]
fn on_4_a_move_refuses_mixed_priorities_unless_they_are_accepted() {
    let refuses = |setup: &Setup| setup.plan().work.moves[0].refuses_mixed_priorities;
    let mut setup = loaded("4.2.5");
    assert!(refuses(&setup) && !refuses(&loaded("3.13.7")));
    setup.accept(&["two-priorities"]);
    assert!(!refuses(&setup));
}

#[test]
fn a_move_expects_as_many_replicas_as_the_scratch_queue_had() {
    let mut setup = loaded("4.2.5");
    scratch(&mut setup).replicas = 1;
    assert_eq!(setup.plan().work.moves[0].quorum_group_size, Some(1));
    scratch(&mut setup).replicas = 0;
    assert_eq!(setup.plan().work.moves[0].quorum_group_size, None);
}

#[test]
fn no_check_speaks_of_agents_where_there_are_none() {
    let mut setup = loaded("3.13.7");
    let has = |setup: &Setup, name| setup.plan().plan.checks.iter().any(|check| check.name == name);
    assert!(!has(&setup, "agents_ready") && !has(&setup, "khepri_disabled"));
    setup.inventory.abilities = Some(Abilities { shares_fence: true, ..AMQP_ABILITIES });
    assert!(has(&setup, "agents_ready"));
    setup.health(1).from_outside = false;
    setup.health(1).relaxed_redeclaration = true;
    assert_eq!(setup.blockers(), ["mixed-agents"]);
}

#[test]
fn before_3_12_no_printed_policy_applies_to_one_type_of_queue() {
    for (version, has_scopes) in [("3.11.16", false), ("3.12.0", true)] {
        let mut setup = loaded(version);
        setup.queue("plain-done", 0, json!({})).r#type = "quorum".into();
        setup.policy("capped", "^orders", "queues", 5, json!({"ha-mode": "all", "max-length": 50}));
        setup.policy("unused", "^nothing", "queues", 5, json!({"ha-mode": "all", "max-length": 50}));
        let plan = setup.plan().plan;
        let remedies = plan.findings.iter().chain(&plan.before_upgrade).flat_map(|finding| finding.remedy.lines());
        let commands: Vec<_> = remedies.filter(|line| line.contains("set_policy")).collect();
        assert_eq!(commands.len(), 3, "{commands:#?}");
        for text in commands.into_iter().chain([&*plan.companion_policies]) {
            assert_eq!(text.contains("_queues"), has_scopes, "{text}");
            assert_eq!(text.contains("queue-leader-locator") || text.contains("queue-mode"), !has_scopes, "{text}");
        }
    }
}
