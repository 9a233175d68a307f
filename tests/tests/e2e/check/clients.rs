//! Live clients, and what closing them would do.

use std::time::Duration;

use anyhow::ensure;
use lapin::options::{BasicConsumeOptions, BasicQosOptions, BasicRejectOptions, QueueDeleteOptions};
use lapin::types::AMQPValue;
use quorate_proto::v1::Severity;
use quorate_tests::{Client, Launch, backlog, eventually, table, text, without_agents};
use serde_json::json;

use super::{blocked, declare_with, finding, finish_stalled, hold, names, number, plan, start_stalled};
use crate::runner::shared;
use crate::support::needs_agents;
use crate::support::raw::RawClient;

#[test]
fn a_consumer_with_global_qos_blocks_and_its_connection_is_named() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("tasks", 0, 0).await?;
        let client = host.connect_to(1).await?;
        client.channel.basic_qos(10, BasicQosOptions { global: true }).await?;
        let _consumer = client.channel.basic_consume("tasks".into(), "".into(), Default::default(), table([])).await?;

        let finding = blocked(cluster, &host, &[], "global-qos").await?;
        let connections = host.management.list(&["connections"]).await?;
        assert!(connections.iter().any(|open| open["vhost"] == *host.name && open["name"] == names(&finding)[0]));
        assert!(client.is_connected());
        cluster.migrate(&host, &["--accept", "global-qos"]).await?.exited(0)?;
        host.expect("tasks", "quorum", &[]).await
    });
}

#[test]
fn an_exclusive_consumer_blocks() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("ledger", 0, 0).await?;
        let client = host.connect().await?;
        let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
        let _consumer = client.channel.basic_consume("ledger".into(), "".into(), exclusive, table([])).await?;
        blocked(cluster, &host, &[], "exclusive-consumer").await?;
        assert!(client.is_connected());
        Ok(())
    });
}

#[test]
fn an_auto_delete_queue_blocks_only_with_a_backlog() {
    shared(async |cluster| {
        for mirrored in [".*", "^orders$"] {
            let host = cluster.vhost().await?;
            host.mirror(mirrored).await?;
            let orders = host.load("orders", 10, 64).await?;
            let client = host.connect().await?;
            declare_with(&client, "replies", |options| options.auto_delete = true).await?;
            declare_with(&client, "private", |options| options.exclusive = true).await?;
            let _consumer = hold(&client, "replies", 1).await?;
            eventually("the consumer to show", async || {
                let calm = plan(cluster, &host, &[]).await?;
                let ending = finding(&calm, "ends-with-clients", Severity::Warning)?;
                ensure!(calm.ready && names(&ending) == ["private", "replies"], "{ending:?}");
                Ok(())
            })
            .await?;

            host.publish("", &backlog("replies", 10, 64)).await?;
            assert_eq!(names(&blocked(cluster, &host, &["--skip-unsuitable"], "auto-delete").await?), ["replies"]);
            assert_eq!(client.depth("replies").await?, 9);
            cluster.migrate(&host, &["--accept", "auto-delete"]).await?.exited(0)?;
            host.expect("orders", "quorum", &orders).await?;
        }
        Ok(())
    });
}

#[test]
fn a_full_queue_with_unacknowledged_messages_blocks_wherever_some_would_be_dropped() {
    shared(async |cluster| {
        for (overflow, mirrored, code) in [
            ("drop-head", ".*", Some("requeue-drops")),
            ("drop-head", "^orders$", Some("requeue-drops")),
            ("reject-publish", ".*", Some("length-limit")),
            ("reject-publish", "^orders$", None),
        ] {
            let host = cluster.vhost().await?;
            host.mirror(mirrored).await?;
            host.load("orders", 0, 0).await?;
            host.declare("capped", table([("x-max-length", number(100)), ("x-overflow", text(overflow))])).await?;
            let messages = backlog("capped", 130, 64);
            let client = host.connect().await?;
            client.publish("", &messages[..30]).await?;
            let _consumer = hold(&client, "capped", 30).await?;
            client.publish("", &messages[30..]).await?;

            if let Some(code) = code {
                assert_eq!(blocked(cluster, &host, &[], code).await?.samples[0].measured, "130 messages");
                assert_eq!(client.depth("capped").await?, 100);
            } else {
                cluster.migrate(&host, &[]).await?.exited(0)?;
                host.expect("capped", "classic", &messages).await?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_queue_with_an_expiry_outlives_a_longer_outage() {
    shared(async |cluster| {
        let expiry = Duration::from_secs(5);
        let hold_the_swap =
            Launch::new().failpoint("agent.swap.deleted", &format!("sleep({})", 2 * expiry.as_millis()));
        cluster.relaunch(&Launch::new(), &hold_the_swap).await?;
        let host = cluster.vhost().await?;
        host.mirror("^orders$").await?;
        host.load("orders", 10, 64).await?;
        let client = host.connect().await?;
        client.declare("session", table([("x-expires", number(expiry.as_millis() as i64))])).await?;
        let _consumer = hold(&client, "session", 1).await?;
        let messages = backlog("session", 10, 64);
        client.publish("", &messages).await?;

        if without_agents() {
            needs_agents(cluster, &host, &[], "may-expire").await?;
            client.close().await?;
        } else {
            assert!(cluster.migrate(&host, &[]).await?.exited(0)?.took > 2 * expiry);
        }
        host.expect("session", "classic", &messages).await
    });
}

#[test]
fn an_application_with_quorates_login_is_closed_and_fenced() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 10, 64).await?;
        let application = host.connect().await?;
        start_stalled(cluster, &host).await?;
        application.disconnected().await?;
        assert!(host.connect().await.is_err());
        finish_stalled(cluster).await?;
        host.expect("orders", "quorum", &orders).await
    });
}

#[test]
fn a_shovel_from_another_host_is_listed_without_its_credentials() {
    shared(async |cluster| {
        let (host, other) = (cluster.vhost().await?, cluster.vhost().await?);
        host.load("orders", 0, 0).await?;
        let uri = |name| format!("amqp://{}:{}@/{name}", quorate_tests::USERNAME, quorate_tests::PASSWORD);
        let shovel = json!({"src-uri": uri(&other.name), "src-queue": "outbox",
                            "dest-uri": uri(&host.name), "dest-queue": "orders"});
        host.management.put(&["parameters", "shovel", &other.name, "feed"], json!({"value": shovel})).await?;
        eventually("the shovel's queue", async || other.queue("outbox").await).await?;
        let plan = plan(cluster, &host, &[]).await?;
        assert_eq!(finding(&plan, "link-paused", Severity::Warning)?.samples[0].measured, "uses orders");
        assert!(!format!("{plan:?}").contains(quorate_tests::PASSWORD));
        host.management.delete(&["parameters", "shovel", &other.name, "feed"]).await
    });
}

#[test]
fn a_consumer_that_asks_to_be_cancelled_on_failover_blocks() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("orders", 0, 0).await?;
        let subscribe = async || {
            let (client, arguments) = (host.connect().await?, [("x-cancel-on-ha-failover", AMQPValue::Boolean(false))]);
            let consumer =
                client.channel.basic_consume("orders".into(), "".into(), Default::default(), table(arguments)).await?;
            anyhow::Ok((client, consumer))
        };
        let (client, _consumer) = subscribe().await?;
        blocked(cluster, &host, &[], "cancel-on-failover").await?;
        assert!(client.is_connected());
        cluster.migrate(&host, &["--accept", "cancel-on-failover"]).await?.exited(0)?;
        assert!(subscribe().await.is_err_and(|error| error.to_string().contains("x-cancel-on-ha-failover")));
        Ok(())
    });
}

#[test]
fn with_agents_requeueing_and_polling_a_single_active_queue_block_and_the_plan_names_conditional_deletes() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let jobs = host.load("jobs", 3, 64).await?;
        host.load("plain", 3, 64).await?;
        host.declare("single", table([("x-single-active-consumer", AMQPValue::Boolean(true))])).await?;
        // A message that comes again because another client went away is no sign of requeueing.
        let gone = host.connect().await?;
        gone.next("plain").await?;
        gone.close().await?;
        let client = host.connect_to(1).await?;
        assert!(client.next("plain").await?.redelivered);
        assert!(plan(cluster, &host, &[]).await?.ready);

        let requeue = async |client: &Client| {
            client.next("jobs").await?.reject(BasicRejectOptions { requeue: true }).await?;
            tokio::time::sleep(Duration::from_millis(200)).await;
            anyhow::Ok(client.next("jobs").await?.data)
        };
        let client = host.connect_to(2).await?;
        assert_eq!(requeue(&client).await?, jobs[0].body);
        client.get("single").await?;
        assert_eq!(blocked(cluster, &host, &[], "requeue-order").await?.samples[0].measured, "on queue jobs");
        assert_eq!(blocked(cluster, &host, &[], "polled-single-active").await?.samples[0].measured, "on queue single");
        cluster.check(&host, &[]).await?.says("if-empty")?;

        cluster.migrate(&host, &["--accept", "requeue-order,polled-single-active"]).await?.exited(0)?;
        assert_eq!(requeue(&host.connect().await?).await?, jobs[1].body);
        assert!(host.connect().await?.get("single").await.is_err());
        let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
        assert!(host.connect().await?.channel.queue_delete("single".into(), if_empty).await.is_err());
        Ok(())
    });
}

#[test]
fn a_consumer_that_does_not_acknowledge_blocks_while_it_is_behind() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("ticks", 0, 0).await?;
        let mut stalled = RawClient::connect(&host, 0).await?.with_channel().await?;
        stalled.stall_on("ticks").await?;
        assert!(plan(cluster, &host, &[]).await?.ready);
        host.publish("", &backlog("ticks", 1000, 32 << 10)).await?;
        assert_eq!(names(&blocked(cluster, &host, &[], "auto-ack").await?), ["ticks"]);
        assert!(host.connect().await?.depth("ticks").await? < 1000);
        Ok(())
    });
}
