//! Queues that cannot become quorum queues as they are.

use anyhow::Context;
use quorate_proto::v1::{Severity, Verdict};
use quorate_tests::{backlog, eventually, table, text, without_agents};
use serde_json::json;

use super::{blocked, declare_with, failed, finding, hold, names, number, plan};
use crate::runner::shared;
use crate::support::needs_agents;
use crate::support::traffic::expiring;

#[test]
fn unsuitable_queues_block_or_stay_classic_and_whole() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let settings = [
            ("reject-publish-dlx", "overflow", json!("reject-publish-dlx"), text("reject-publish-dlx")),
            ("message-ttl", "message-ttl", json!(3_600_000), number(3_600_000)),
            ("queue-expiry", "expires", json!(3_600_000), number(3_600_000)),
        ];
        let mut unsuitable = Vec::new();
        for (code, key, in_policy, in_argument) in &settings {
            let pair = [format!("{code}-argument"), format!("{code}-policy")];
            host.policy(code, &pair[1], "queues", 1, json!({"ha-mode": "all", *key: in_policy})).await?;
            host.declare(&pair[0], table([(format!("x-{key}").as_str(), in_argument.clone())])).await?;
            host.declare(&pair[1], table([])).await?;
            for queue in &pair {
                host.publish("", &backlog(queue, 20, 64)).await?;
            }
            assert_eq!(names(&blocked(cluster, &host, &[], code).await?), pair);
            unsuitable.extend(pair);
        }
        // Mirrors added to a backlog stay behind until someone synchronises them.
        host.policy("lag", "^lagging", "queues", 1, json!({"queue-version": 1})).await?;
        host.load("lagging", 20, 64).await?;
        host.policy("lag", "^lagging", "queues", 1, json!({"ha-mode": "all", "ha-sync-mode": "manual"})).await?;
        unsuitable.push("lagging".into());
        let fine = host.load("fine", 20, 64).await?;
        let lagging = failed(&plan(cluster, &host, &[]).await?, "queue_synchronization", "unsynchronised")?;
        assert_eq!(names(&lagging), ["lagging"]);

        let options = ["--skip-unsuitable", "--accept", "may-expire"];
        let options = &options[..if without_agents() { 3 } else { 1 }];
        cluster.migrate(&host, options).await?.exited(0)?;
        host.expect("fine", "quorum", &fine).await?;
        for queue in &unsuitable {
            host.expect(queue, "classic", &backlog(queue, 20, 64)).await?;
        }

        // Emptying it has synchronised its mirrors.
        eventually("the mirrors", async || {
            cluster.check(&host, &[&options[1..], &["--queue", "lagging"]].concat()).await?.exited(0)
        })
        .await?;
        cluster.migrate(&host, options).await?.exited(0)?;
        host.expect("lagging", "quorum", &[]).await
    });
}

#[test]
fn accepted_ttl_and_expiry_migrate() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("timed", table([("x-message-ttl", number(3_600_000)), ("x-expires", number(3_600_000))])).await?;
        let messages = backlog("timed", 50, 64);
        host.publish("", &messages).await?;
        blocked(cluster, &host, &["--tolerance", "1"], "queue-expiry").await?;
        let options = ["--tolerance", "1", "--accept", "queue-expiry,unused-expiry"];
        if without_agents() {
            return needs_agents(cluster, &host, &options, "not-kept-alive").await;
        }
        cluster.migrate(&host, &options).await?.exited(0)?;
        host.expect("timed", "quorum", &expiring(messages, |_| 3_600_000)).await
    });
}

#[test]
fn transient_exclusive_and_server_named_queues_are_reported() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let client = host.connect().await?;
        declare_with(&client, "transient", |options| options.durable = false).await?;
        client.declare("", table([])).await?;
        let generated = host.queues().await?.into_keys().next().context("no queue")?;
        declare_with(&client, "private", |options| options.exclusive = true).await?;
        let left = [(generated.as_str(), "reserved-name"), ("transient", "not-durable")];
        for (queue, _) in left {
            host.publish("", &backlog(queue, 20, 64)).await?;
        }
        let orders = host.load("orders", 20, 64).await?;

        let plan = plan(cluster, &host, &[]).await?;
        assert_eq!(finding(&plan, "cannot-be-quorum", Severity::Warning)?.count, 2);
        let ineligible = plan.queues.iter().filter(|queue| queue.verdict() == Verdict::Ineligible);
        let reasons: Vec<_> = ineligible.map(|queue| (&*queue.name, &*queue.reasons[0].code)).collect();
        assert_eq!(reasons, [left[0], ("private", "exclusive"), left[1]]);

        cluster.migrate(&host, &[]).await?.exited(0)?;
        for (queue, _) in left {
            host.expect(queue, "classic", &backlog(queue, 20, 64)).await?;
        }
        host.expect("orders", "quorum", &orders).await
    });
}

#[test]
fn colliding_internal_names_block_before_any_deletion() {
    shared(async |cluster| {
        cluster.plain_vhost("foo").await?.declare("bar_baz", table([("x-queue-type", text("quorum"))])).await?;
        let host = cluster.plain_vhost("foo_bar").await?;
        host.mirror(".*").await?;
        let messages = host.load("baz", 20, 64).await?;
        let finding = blocked(cluster, &host, &[], "name-collision").await?;
        assert_eq!(finding.samples[0].measured, "bar_baz in virtual host foo");
        host.expect("baz", "classic", &messages).await
    });
}

#[test]
fn batches_take_the_host_part_by_part() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        for (queue, count) in [("large", 30), ("medium", 20), ("named", 10), ("small", 5)] {
            host.load(queue, count, 64).await?;
        }
        for (options, expected) in [
            (&["--batch-size", "1"][..], &["small"][..]),
            (&["--batch-size", "1", "--batch-order", "largest-first"], &["large", "small"]),
            (&["--queue", "named"], &["large", "named", "small"]),
        ] {
            cluster.migrate(&host, options).await?.exited(0)?;
            let mut queues = host.queues().await?;
            queues.retain(|_, queue| queue["type"] == "quorum");
            assert_eq!(queues.keys().collect::<Vec<_>>(), expected);
        }
        Ok(())
    });
}

#[test]
fn an_expiring_backlog_with_no_consumer_is_not_accepted_blindly() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("held", table([("x-expires", number(3_600_000))])).await?;
        let messages = backlog("held", 10, 64);
        host.publish("", &messages).await?;
        assert!(blocked(cluster, &host, &[], "queue-expiry").await?.summary.contains("expire with its messages"));
        assert_eq!(names(&blocked(cluster, &host, &["--accept", "queue-expiry"], "unused-expiry").await?), ["held"]);

        // The run closes this consumer, and must not take that for a queue that nobody reads.
        let client = host.connect().await?;
        let _consumer = hold(&client, "held", 1).await?;
        if without_agents() {
            return needs_agents(cluster, &host, &["--accept", "queue-expiry"], "not-kept-alive").await;
        }
        cluster.migrate(&host, &["--accept", "queue-expiry"]).await?.exited(0)?;
        let bodies: Vec<_> = host.take_all("held").await?.into_iter().map(|message| message.body).collect();
        assert!(bodies.iter().eq(messages.iter().map(|message| &message.body)));
        assert_eq!(host.queue("held").await?["type"], "quorum");
        Ok(())
    });
}
