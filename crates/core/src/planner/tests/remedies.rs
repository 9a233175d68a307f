use std::collections::BTreeSet;

use proptest::prelude::*;
use quorate_proto::v1::*;
use serde_json::json;

use super::{
    fixture::Setup,
    policies::{NAMES, import, policies},
};
use crate::planner::{
    declaration::{changes, current},
    plan_rollback,
};

/// Applies the policy commands below a remedy, none of whose words holds a space or a quote of its own.
fn follow(setup: &mut Setup, finding: &Finding) {
    for command in finding.remedy.lines().skip(1) {
        let words: Vec<_> = command.split(' ').map(|word| word.trim_matches('\'')).collect();
        let (options, arguments) = words.split_at(words.iter().position(|word| *word == "--").unwrap() + 1);
        let is_operator = options[1].contains("operator");
        let mut set = None;
        if let ([.., scope, priority, _], [name, pattern, keys]) = (options, arguments) {
            let priority = priority.strip_prefix("--priority=").unwrap().parse().unwrap();
            setup.policy(name, pattern, scope, priority, serde_json::from_str(keys).unwrap());
            set = setup.vhost.policies.pop();
        }
        let layer = if is_operator { &mut setup.vhost.operator_policies } else { &mut setup.vhost.policies };
        match layer.iter().position(|policy| policy.name == arguments[0]) {
            Some(place) => drop(layer.splice(place..=place, set)),
            None => layer.extend(set),
        }
    }
}

fn codes(setup: &Setup) -> BTreeSet<String> {
    let plan = setup.plan().plan;
    plan.findings.into_iter().chain(plan.before_upgrade).map(|finding| finding.code).collect()
}

/// Each queue's settings, but for the delivery limit.
fn behaviour(setup: &Setup) -> Vec<Declaration> {
    let queues = setup.taken().vhost.unwrap().queues;
    let declaration = |queue: &Queue| {
        let mut policy = queue.effective_policy.clone();
        policy.remove("delivery-limit");
        current(queue, policy)
    };
    queues.iter().map(declaration).collect()
}

proptest! {
    #![proptest_config(crate::planner::tests::seeded())]

    #[test]
    fn printed_commands_change_no_other_behaviour_and_bring_no_new_finding(user in policies(), batch in 0..4u32) {
        let mut setup = Setup::new();
        setup.accept(&["queue-expiry"]);
        setup.vhost.default_queue_type = "classic".into();
        for (number, (pattern, scope, priority, keys)) in user.iter().enumerate() {
            // No two tie, since the broker may break a tie anew at any change.
            setup.policy(&format!("p{number}"), pattern, scope, 10 * priority + 2 * number as i64 - 9, keys.clone());
        }
        for name in NAMES.iter().chain(&["plain"]) {
            setup.queue(name, 0, json!({}));
        }
        let file = setup.plan().plan.companion_policies;
        if !file.is_empty() {
            import(&mut setup, &file);
        }
        setup.options.batch_size = batch;
        let (original, migrated) = (behaviour(&setup), setup.plan().work.moves);
        let has_moved = |queue: &&mut Queue| migrated.iter().any(|step| step.queue == queue.name);
        for queue in setup.vhost.queues.iter_mut().filter(has_moved) {
            queue.r#type = "quorum".into();
        }
        setup.options.batch_size = 0;

        for code in ["default-delivery-limit", "mirroring-policy"] {
            let (codes_before, before, plan) = (codes(&setup), behaviour(&setup), setup.plan().plan);
            plan.before_upgrade.iter().filter(|left| left.code == code).for_each(|left| follow(&mut setup, left));
            prop_assert!(codes(&setup).is_subset(&codes_before), "{code}: {:?}", codes(&setup));
            prop_assert!(plan.totals.unwrap().migrating > 0 || !codes(&setup).contains(code), "{code} is left");
            for (before, after) in before.iter().zip(behaviour(&setup)) {
                prop_assert_eq!(changes(before, &after), [], "{}", code);
            }
        }

        let back = |setup: &Setup| plan_rollback(&setup.taken(), &migrated, &setup.options, &setup.thresholds);
        let findings = back(&setup).plan.findings;
        if let Some(blocker) = findings.first().filter(|first| first.severity() == Severity::Blocker) {
            follow(&mut setup, blocker);
        }
        prop_assert_eq!(back(&setup).codes(Severity::Blocker), [""; 0]);
        setup.vhost.queues.iter_mut().for_each(|queue| queue.r#type = "classic".into());
        for (before, after) in original.iter().zip(behaviour(&setup)) {
            prop_assert_eq!(changes(before, &after), []);
        }
    }
}
