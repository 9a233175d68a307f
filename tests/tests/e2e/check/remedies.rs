//! The commands that a plan prints, run as they are.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use quorate_proto::v1::{Plan, Severity};
use quorate_tests::{USERNAME, backlog, eventually, table, text};
use serde_json::json;

use super::{finding, follow, import_companions, plan};
use crate::runner::shared;

fn codes(plan: &Plan) -> BTreeSet<String> {
    plan.findings.iter().chain(&plan.before_upgrade).map(|finding| finding.code.clone()).collect()
}

#[test]
fn the_remedies_before_an_upgrade_keep_dead_lettering_and_limits() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("work", "^work", "all", 1, json!({"ha-mode": "all", "dead-letter-exchange": "amq.fanout"})).await?;
        host.policy("capped", "^capped", "queues", 1, json!({"ha-mode": "all", "max-length": 5})).await?;
        let work = host.load("work", 3, 64).await?;
        for queue in ["capped", "failed"] {
            host.load(queue, 0, 0).await?;
        }
        host.connect().await?.bind("failed", "amq.fanout", "", table([])).await?;
        import_companions(cluster, &host, &[]).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        for code in ["default-delivery-limit", "mirroring-policy"] {
            let before = plan(cluster, &host, &[]).await?;
            let left = before.before_upgrade.iter().find(|finding| finding.code == code).context(code)?;
            follow(cluster, &left.remedy).await?;
            let mut expected = codes(&before);
            expected.remove(code);
            assert_eq!(codes(&plan(cluster, &host, &[]).await?), expected);
        }
        assert_eq!(plan(cluster, &host, &[]).await?.before_upgrade, []);

        let effective =
            r#"[rabbit_policy:get(<<"delivery-limit">>, Q) || Q <- lists:sort(rabbit_amqqueue:list(Host))]."#;
        let limits = cluster.nodes[0].eval(&format!("Host = <<{:?}>>, {effective}", host.name)).await?;
        assert_eq!(limits, "[1000000,1000000,undefined]");
        let flood = backlog("capped", 8, 64);
        host.publish("", &flood).await?;
        host.expect("capped", "quorum", &flood[3..]).await?;
        let client = host.connect().await?;
        client.next("work").await?.reject(Default::default()).await?;
        assert_eq!(client.next("failed").await?.data, work[0].body);
        Ok(())
    });
}

#[test]
fn a_mirroring_policy_with_no_queues_says_what_it_would_lose() {
    shared(async |cluster| {
        let host = cluster.plain_vhost("declared-by-clients").await?;
        host.policy("ha", "^work", "all", -1, json!({"ha-mode": "all", "dead-letter-exchange": "amq.fanout"})).await?;
        let file = cluster.directory().join("no-queues.json").display().to_string();
        std::fs::write(&file, host.management.get(&["definitions", &host.name]).await?.to_string())?;
        for options in [&["--definitions", &file][..], &[]] {
            let checked = cluster.check(&host, options).await?.says("dead-letter-exchange: amq.fanout -> not set")?;
            assert!(!checked.stdout.contains("Nothing to migrate"), "{checked}");
        }

        let before = plan(cluster, &host, &[]).await?;
        follow(cluster, &finding(&before, "policy-without-queues", Severity::Warning)?.remedy).await?;
        assert_eq!(plan(cluster, &host, &[]).await?.findings, []);
        host.declare("work", table([("x-queue-type", text("quorum"))])).await?;
        host.load("failed", 0, 0).await?;
        let client = host.connect().await?;
        client.bind("failed", "amq.fanout", "", table([])).await?;
        client.publish("", &backlog("work", 1, 64)).await?;
        client.next("work").await?.reject(Default::default()).await?;
        client.next("failed").await.map(drop)
    });
}

#[test]
fn each_command_inside_a_remedy_clears_its_finding_and_brings_no_other() {
    shared(async |cluster| {
        let host = cluster.plain_vhost("needs mending").await?;
        let orders = host.load("orders", 10, 64).await?;
        host.connect().await?.bind("orders", "amq.topic", "order.new", table([])).await?;
        host.policy("ha", "", "queues", 0, json!({"ha-mode": "all", "ha-sync-mode": "manual"})).await?;
        for (path, body) in [
            (
                &["topic-permissions", &host.name, USERNAME][..],
                json!({"exchange": "amq.topic", "write": "", "read": ""}),
            ),
            (&["permissions", &host.name, USERNAME], json!({"configure": "^quorate", "write": ".*", "read": ".*"})),
        ] {
            host.management.put(path, body).await?;
        }
        cluster.nodes[1].eval("application:set_env(rabbit, quorum_relaxed_checks_on_redeclaration, false).").await?;

        let is_seen = async || finding(&plan(cluster, &host, &[]).await?, "relaxed-checks-off", Severity::Blocker);
        eventually("the setting to show", is_seen).await?;

        for code in ["relaxed-checks-off", "permissions", "topic-permissions", "unsynchronised"] {
            let before = plan(cluster, &host, &[]).await?;
            let remedy = &before.findings.iter().find(|finding| finding.code == code).context(code)?.remedy;
            follow(cluster, &remedy.replace("rabbitmqctl", "\nrabbitmqctl")).await?;
            let mut expected = codes(&before);
            expected.remove(code);
            eventually(code, async || {
                let left = codes(&plan(cluster, &host, &[]).await?);
                ensure!(left == expected, "{left:?} is left");
                Ok(())
            })
            .await?;
        }
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("orders", "quorum", &orders).await
    });
}
