//! Policies that would apply differently to a quorum queue.

use quorate_proto::v1::{Finding, Severity};
use quorate_tests::{backlog, table, text, without_agents};
use serde_json::{Value, json};

use super::{blocked, finding, import_companions, names, plan};
use crate::runner::shared;
use crate::support::needs_agents;

fn changes(finding: &Finding) -> Vec<[&str; 3]> {
    let all = finding.samples.iter().flat_map(|sample| &sample.changes);
    all.map(|change| [&*change.key, &change.before, &change.after]).collect()
}

#[test]
fn the_companion_of_a_mirroring_policy_keeps_dead_lettering() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("ha", "^work", "queues", 1, json!({"ha-mode": "all", "dead-letter-exchange": "amq.fanout"}))
            .await?;
        let work = host.load("work", 3, 64).await?;
        host.load("failed", 0, 0).await?;
        host.connect().await?.bind("failed", "amq.fanout", "", table([])).await?;

        let finding = blocked(cluster, &host, &[], "policy-change").await?;
        assert_eq!(changes(&finding), [["dead-letter-exchange", "amq.fanout", ""]]);
        import_companions(cluster, &host, &[]).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        let client = host.connect().await?;
        client.next("work").await?.reject(Default::default()).await?;
        assert_eq!(client.next("failed").await?.data, work[0].body);
        host.expect("work", "quorum", &work[1..]).await
    });
}

#[test]
fn falling_through_to_a_hidden_ttl_blocks_until_a_companion_hides_it_again() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("hidden", ".*", "queues", -1, json!({"message-ttl": 60000})).await?;
        host.declare("existing", table([("x-queue-type", text("quorum"))])).await?;
        let orders = host.load("orders", 10, 64).await?;

        assert_eq!(changes(&blocked(cluster, &host, &[], "policy-change").await?), [["message-ttl", "", "60000"]]);
        import_companions(cluster, &host, &[]).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.effective_policy("orders").await?["message-ttl"], Value::Null);
        assert_eq!(host.effective_policy("existing").await?["message-ttl"], 60000);
        host.expect("orders", "quorum", &orders).await
    });
}

#[test]
fn an_operator_policy_gets_an_operator_policy_as_its_companion() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let cap = json!({"pattern": ".*", "apply-to": "classic_queues", "definition": {"max-length": 500}});
        host.management.put(&["operator-policies", &host.name, "cap"], cap).await?;
        host.load("orders", 10, 64).await?;
        assert_eq!(changes(&blocked(cluster, &host, &[], "policy-change").await?), [["max-length", "500", ""]]);
        import_companions(cluster, &host, &[]).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.management.list(&["operator-policies", &host.name]).await?.len(), 2);
        assert_eq!(host.effective_policy("orders").await?["max-length"], 500);
        Ok(())
    });
}

#[test]
fn a_quorum_length_limit_below_the_backlog_cannot_be_accepted() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("cap", ".*", "quorum_queues", 0, json!({"max-length": 10})).await?;
        let orders = host.load("orders", 200, 64).await?;
        let finding = blocked(cluster, &host, &["--accept", "policy-change"], "length-limit").await?;
        assert_eq!([&finding.samples[0].measured, &finding.samples[0].limit], ["200 messages", "max-length 10"]);
        cluster.migrate(&host, &["--accept", "length-limit"]).await?.exited(2)?.says("cannot be accepted")?;
        host.expect("orders", "classic", &orders).await
    });
}

#[test]
fn an_overflow_whose_precedence_flips_blocks() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let keys = json!({"pattern": ".*", "apply-to": "queues", "definition": {"overflow": "drop-head"}});
        host.management.put(&["operator-policies", &host.name, "overflow"], keys).await?;
        host.declare("orders", table([("x-overflow", text("reject-publish"))])).await?;
        let finding = blocked(cluster, &host, &[], "policy-change").await?;
        assert_eq!(changes(&finding), [["overflow", "reject-publish", "drop-head"]]);
        Ok(())
    });
}

#[test]
fn scope_and_unsupported_keys_decide_whether_a_length_limit_survives() {
    shared(async |cluster| {
        let host = cluster.plain_vhost("scopes").await?;
        // An operator policy mirrors the queues, so that each can have a policy without mirroring keys.
        let mirror = json!({"pattern": ".*", "apply-to": "queues", "definition": {"ha-mode": "all"}});
        host.management.put(&["operator-policies", &host.name, "mirror"], mirror).await?;
        let rows = [
            ("a", "classic_queues", json!({"max-length": 10}), false),
            ("b", "queues", json!({"max-length": 10}), true),
            ("c", "queues", json!({"max-length": 10, "ha-mode": "all"}), false),
            ("d", "quorum_queues", json!({"max-length": 10}), true),
        ];
        for (queue, scope, keys, _) in &rows {
            host.policy(queue, &format!("^{queue}$"), scope, 0, keys.clone()).await?;
            host.load(queue, 0, 0).await?;
        }
        let finding = blocked(cluster, &host, &[], "policy-change").await?;
        assert_eq!(names(&finding), ["a", "c", "d"]);
        assert_eq!(changes(&finding), [["max-length", "10", ""], ["max-length", "10", ""], ["max-length", "", "10"]]);

        cluster.migrate(&host, &["--accept", "policy-change"]).await?.exited(0)?;
        for (queue, _, _, is_limited) in rows {
            let messages = backlog(queue, 15, 64);
            host.publish("", &messages).await?;
            host.expect(queue, "quorum", &messages[if is_limited { 5 } else { 0 }..]).await?;
        }
        Ok(())
    });
}

#[test]
fn a_tie_is_predicted_as_the_broker_breaks_it() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        for limit in 101..=108 {
            host.policy(&format!("cap-{limit}"), ".*", "quorum_queues", 0, json!({"max-length": limit})).await?;
        }
        host.load("orders", 0, 0).await?;
        if without_agents() {
            return needs_agents(cluster, &host, &[], "open-policy-tie").await;
        }
        let plan = plan(cluster, &host, &[]).await?;
        finding(&plan, "policy-tie", Severity::Warning)?;
        let change = finding(&plan, "policy-change", Severity::Blocker)?;
        cluster.migrate(&host, &["--accept", "policy-change"]).await?.exited(0)?;
        assert_eq!(host.effective_policy("orders").await?["max-length"].to_string(), changes(&change)[0][2]);
        Ok(())
    });
}

#[test]
fn a_policy_on_temporary_queues_blocks_that_stage_until_it_is_shielded() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("scratch", "^tmp", "queues", 5, json!({"message-ttl": 0})).await?;
        let orders = host.load("orders", 100, 64).await?;
        let options = ["--staging", "queue"];
        blocked(cluster, &host, &options, "staging-policy").await?;
        import_companions(cluster, &host, &options).await?;
        cluster.migrate(&host, &options).await?.exited(0)?;
        host.expect("orders", "quorum", &orders).await
    });
}
