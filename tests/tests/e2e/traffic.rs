//! Messages that move inside the fence: dead letters, expiry, shovels, federation and events.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use lapin::types::AMQPValue;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Cluster, Launch, Message, Vhost, ensure_same, eventually, table, without_agents};
use serde_json::json;

use crate::runner::shared;
use crate::support::STAGES;
use crate::support::faults::{
    WITHIN_BUDGET, begin, crash_at, ends, excused_repeats, fails_whole, hold_at, meanwhile, slow_at, small_budget,
    start,
};
use crate::support::traffic::{Traffic, dead_letters_to, expiring, numbered};

/// Leaves each queue's name missing for long enough that anything sent to it would be lost.
async fn widen_the_swap(cluster: &mut Cluster) -> Result<()> {
    cluster.relaunch(&small_budget(), &slow_at(Launch::new(), "agent.swap.deleted", 300)).await
}

/// Only agents can tell a message that expires before its drain from a lost one.
fn with_expiry<'a>(options: &[&'a str]) -> Vec<&'a str> {
    [options, if without_agents() { &["--tolerance", "100"] } else { &[] }].concat()
}

async fn expect_types(host: &Vhost, types: &[(&str, &str)]) -> Result<()> {
    let queues = host.queues().await?;
    let found: Vec<_> = queues.iter().map(|(name, queue)| (&**name, queue["type"].as_str().unwrap_or(""))).collect();
    ensure!(found == types, "the queues should be {types:?}, and are {found:?}");
    Ok(())
}

#[test]
fn a_retry_queue_that_stays_classic_loses_nothing() {
    shared(async |cluster| {
        widen_the_swap(cluster).await?;
        for staging in STAGES {
            let host = cluster.vhost().await?;
            host.mirror("^work$").await?;
            let traffic = Traffic::trickle(&host, "retry", "work").await?;
            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;
            expect_types(&host, &[("retry", "classic"), ("work", "quorum")]).await?;
            traffic.expect_each_once(&host).await?;
        }
        Ok(())
    });
}

#[test]
fn a_retry_queue_with_a_queue_level_ttl_loses_nothing() {
    shared(async |cluster| {
        widen_the_swap(cluster).await?;
        let host = cluster.vhost().await?;
        host.mirror("^work$").await?;
        let mut arguments = dead_letters_to("work");
        arguments.insert("x-message-ttl".into(), AMQPValue::LongInt(1500));
        host.declare("retry", arguments).await?;
        host.declare("work", table([])).await?;
        let mut traffic = Traffic::between(&["retry", "work"]);
        traffic.messages = numbered("retry", "retried", 300);
        let client = host.connect().await?;
        for message in traffic.messages.chunks(1) {
            client.publish("", message).await?;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        cluster.migrate(&host, &["--accept", "message-ttl"]).await?.exited(0)?;
        expect_types(&host, &[("retry", "classic"), ("work", "quorum")]).await?;
        traffic.expect_each_once(&host).await
    });
}

#[test]
fn messages_that_expire_during_the_run_are_dead_lettered_once() {
    shared(async |cluster| {
        widen_the_swap(cluster).await?;
        for staging in STAGES {
            let host = cluster.vhost().await?;
            let traffic = Traffic::trickle(&host, "offers", "lapsed").await?;
            cluster.migrate(&host, &with_expiry(&["--staging", staging])).await?.exited(0)?;
            expect_types(&host, &[("lapsed", "quorum"), ("offers", "quorum")]).await?;
            traffic.expect_each_once(&host).await?;
        }
        Ok(())
    });
}

#[test]
fn expiry_with_no_dead_letter_exchange_needs_no_tolerance() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("offers", table([])).await?;
        let [head, tail] = ["head", "tail"].map(|label| numbered("offers", label, 50));
        let overdue = expiring(numbered("offers", "overdue", 200), |_| 1);
        host.publish("", &[&head[..], &overdue, &tail].concat()).await?;
        if without_agents() {
            // The overdue ones go as it is drained, and it is put back without them.
            cluster.migrate(&host, &[]).await?.exited(4)?.says("agents would count")?;
            host.synchronised().await?;
        }
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("offers", "quorum", &[head, tail].concat()).await
    });
}

#[test]
fn messages_with_a_ttl_are_kept_in_a_full_queue_and_behind_a_single_active_consumer() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let queues = [
            ("full", "x-max-length", AMQPValue::LongInt(50)),
            ("single", "x-single-active-consumer", AMQPValue::Boolean(true)),
        ];
        let backlog = |queue| expiring(numbered(queue, "lasting", 50), |_| 3_600_000);
        for (queue, name, value) in queues.clone() {
            host.declare(queue, table([(name, value)])).await?;
            host.publish("", &backlog(queue)).await?;
        }
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("full", "quorum", &backlog("full")).await?;

        // Such a quorum queue refuses a get.
        let client = host.connect().await?;
        assert_eq!(client.depth("single").await?, 50);
        let deliveries =
            client.channel.basic_consume("single".into(), "".into(), Default::default(), table([])).await?;
        let found: Vec<_> = deliveries.take(50).map_ok(Message::from).try_collect().await?;
        ensure_same(&backlog("single"), &found)
    });
}

#[test]
fn a_fence_that_someone_else_lifts_loses_nothing() {
    shared(async |cluster| {
        let agents = hold_at("agent.drain.end");
        let mut backlogs = begin(cluster, &small_budget(), &agents, &[WITHIN_BUDGET], &[]).await?;
        let newer = numbered("queue-0", "newer", 5);
        // Only a browse leaves the backlog in the queue.
        let taken = if without_agents() { 0 } else { newer.len() };
        let intrude = async {
            let host = &backlogs.host;
            host.management.delete(&["vhost-limits", &host.name, "max-connections"]).await?;
            let client = host.connect().await?;
            // The depth is then as it was, so it proves nothing.
            for _ in 0..taken {
                client.next("queue-0").await?.ack(Default::default()).await?;
            }
            client.publish("", &newer).await?;
            client.close().await
        };
        meanwhile(&cluster.agents[0], "agent.drain.end", intrude).await?;

        backlogs.queues[0].messages.drain(..taken);
        backlogs.queues[0].messages.extend(newer);
        fails_whole(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn queues_that_dead_letter_into_each_other_lose_nothing() {
    shared(async |cluster| {
        widen_the_swap(cluster).await?;
        for (mirrored, retry) in [(".*", "quorum"), ("^work$", "classic")] {
            let host = cluster.vhost().await?;
            host.mirror(mirrored).await?;
            host.declare("work", dead_letters_to("retry")).await?;
            host.declare("retry", dead_letters_to("work")).await?;
            let mut traffic = Traffic::between(&["retry", "work"]);
            // These expire only once the head is taken.
            let hidden = expiring(numbered("work", "hidden", 200), |_| 1);
            traffic
                .publish(&host, [numbered("work", "head", 1), hidden, numbered("work", "tail", 50)].concat())
                .await?;
            traffic.publish_expiring(&host, "retry").await?;

            cluster.migrate(&host, &with_expiry(&[])).await?.exited(0)?;
            expect_types(&host, &[("retry", retry), ("work", "quorum")]).await?;
            traffic.expect_each_once(&host).await?;
        }
        Ok(())
    });
}

#[test]
fn a_crash_while_messages_expire_loses_and_doubles_nothing() {
    let failpoints = [
        "agent.drain.chunk",
        "agent.drain.acknowledged",
        "agent.swap.deleted",
        "agent.refill.chunk",
        "agent.release.unplugged",
        "coordinator.drain.after",
        "coordinator.swap.after",
        "coordinator.release.before",
    ];
    shared(async |cluster| {
        for (failpoint, staging) in failpoints.into_iter().zip(STAGES.into_iter().cycle()) {
            eprintln!("{failpoint} with --staging {staging}");
            cluster.relaunch(&crash_at(small_budget(), failpoint), &crash_at(Launch::new(), failpoint)).await?;
            let host = cluster.vhost().await?;
            host.mirror("^(work|offers|lapsed)$").await?;
            let retries = Traffic::trickle(&host, "retry", "work").await?;
            let offers = Traffic::trickle(&host, "offers", "lapsed").await?;
            start(cluster, &host, &with_expiry(&["--staging", staging])).await?;

            let (run, restarts) = ends(cluster, &host, RunStatus::Completed).await?;
            assert!(restarts > 0, "nothing reached {failpoint}");
            let types = [("lapsed", "quorum"), ("offers", "quorum"), ("retry", "classic"), ("work", "quorum")];
            expect_types(&host, &types).await?;
            let repeats = excused_repeats(&run);
            tokio::try_join!(retries.expect_each(&host, repeats), offers.expect_each(&host, repeats))?;
            cluster.spools_removed().await?;
        }
        Ok(())
    });
}

/// Publishes to the `amq.fanout` of `source` until that fails, and notes each confirmed message.
async fn feed(source: &Vhost, sent: &mut Vec<Message>) -> Result<Infallible> {
    let client = source.connect().await?;
    loop {
        let message = Message::new("", format!("fed {}", sent.len()));
        client.publish("amq.fanout", std::slice::from_ref(&message)).await?;
        sent.push(message);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Migrates `host`, whose queue `inbox` a link keeps feeding from `source`.
async fn migrate_while_fed(cluster: &Cluster, source: &Vhost, host: &Vhost) -> Result<()> {
    let mut traffic = Traffic::between(&["inbox"]);
    let client = host.connect().await?;
    eventually("the link to start", async || {
        source.publish("amq.fanout", &[Message::new("", "probe")]).await?;
        ensure!(client.depth("inbox").await? > 0, "nothing came");
        Ok(())
    })
    .await?;
    tokio::select! {
        outcome = cluster.migrate(host, &[]) => outcome?.exited(0)?,
        Err(error) = feed(source, &mut traffic.messages) => return Err(error),
    };
    let last = Message::new("", "after the run");
    source.publish("amq.fanout", std::slice::from_ref(&last)).await?;
    traffic.messages.push(last);

    expect_types(host, &[("inbox", "quorum")]).await?;
    // A link that is closed sends its unconfirmed messages again, so only loss is judged.
    traffic.collect(host).await.map(drop)
}

#[test]
fn a_shovel_from_another_host_loses_nothing_and_resumes() {
    shared(async |cluster| {
        widen_the_swap(cluster).await?;
        let (source, host) = (cluster.vhost().await?, cluster.vhost().await?);
        source.declare("outbox", table([])).await?;
        source.connect().await?.bind("outbox", "amq.fanout", "", table([])).await?;
        host.declare("inbox", table([])).await?;
        let shovel = json!({
            "src-uri": format!("amqp:///{}", source.name), "src-queue": "outbox",
            "dest-uri": format!("amqp:///{}", host.name), "dest-queue": "inbox", "reconnect-delay": 1,
        });
        source.management.put(&["parameters", "shovel", &source.name, "feed"], json!({"value": shovel})).await?;
        migrate_while_fed(cluster, &source, &host).await
    });
}

#[test]
fn a_federation_link_loses_nothing_and_resumes() {
    shared(async |cluster| {
        widen_the_swap(cluster).await?;
        let (source, host) = (cluster.plain_vhost("upstream").await?, cluster.vhost().await?);
        host.declare("inbox", table([])).await?;
        let client = host.connect().await?;
        client.exchange("imported", "fanout").await?;
        client.bind("inbox", "imported", "", table([])).await?;
        let upstream = json!({"value": {"uri": "amqp:///upstream", "exchange": "amq.fanout", "reconnect-delay": 1}});
        host.management.put(&["parameters", "federation-upstream", &host.name, "origin"], upstream).await?;
        host.policy("federate", "^imported$", "exchanges", 0, json!({"federation-upstream": "origin"})).await?;
        migrate_while_fed(cluster, &source, &host).await
    });
}

#[test]
fn a_queue_fed_by_the_event_exchange_loses_nothing_or_blocks_the_run() {
    shared(async |cluster| {
        widen_the_swap(cluster).await?;
        // The plugin publishes to the default host alone.
        let host = cluster.plain_vhost("/").await?;
        host.mirror("^audit$").await?;
        host.declare("audit", table([])).await?;
        host.connect().await?.bind("audit", "amq.rabbitmq.event", "user.created", table([])).await?;

        let (mut created, finished) = (0, std::cell::Cell::new(false));
        let migrate = async { cluster.migrate(&host, &[]).await.inspect(|_| finished.set(true)) };
        let (outcome, ()) = tokio::try_join!(migrate, async {
            while !finished.get() {
                created += 1;
                host.management
                    .put(&["users", &format!("user-{created}")], json!({"password": "x", "tags": ""}))
                    .await?;
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        })?;
        let kind = match outcome.code {
            Some(0) => "quorum",
            _ => outcome.exited(3)?.says("amq.rabbitmq.event").map(|_| "classic")?,
        };
        expect_types(&host, &[("audit", kind)]).await?;
        let client = host.connect().await?;
        for number in 1..=created {
            let event = client.next("audit").await?;
            let name = event.properties.headers().as_ref().and_then(|headers| headers.inner().get("name"));
            assert_eq!(name.context("an event has no name")?, &quorate_tests::text(&format!("user-{number}")));
        }
        host.management.delete(&["queues", "/", "audit"]).await?;
        host.management.delete(&["policies", "/", "mirror"]).await
    });
}
