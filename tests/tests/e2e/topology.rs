//! Names, bindings, exchanges and arguments come through as they were.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt};
use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::AMQPValue;
use quorate_tests::{Backlogs, Cluster, Launch, Message, Vhost, backlog, ensure_same, table, text, without_agents};
use serde_json::json;

use crate::messages::every_type;
use crate::runner::shared;
use crate::support::faults::{completes, crash_at, slow_at, start};
use crate::support::{STAGES, needs_agents};

/// The host's bindings as Erlang terms, since JSON would lose their types.
async fn exact_bindings(cluster: &Cluster, host: &Vhost) -> Result<String> {
    cluster.nodes[0].eval(&format!("lists:sort(rabbit_binding:list(<<\"{}\">>)).", host.name)).await
}

#[test]
fn bindings_of_every_exchange_type_keep_their_exact_arguments() {
    shared(async |cluster| {
        let matching = table([("x-match", text("all")), ("size", AMQPValue::ShortShortInt(7))]);
        let bindings = [
            ("amq.direct", "order", table([])),
            ("amq.direct", "typed", every_type()),
            ("amq.fanout", "", table([])),
            ("amq.topic", "#", table([])),
            ("amq.topic", "order.*", table([("note", text("a"))])),
            ("amq.topic", "order.*", table([("note", text("b"))])),
            ("amq.headers", "", matching.clone()),
            ("amq.match", "", every_type()),
        ];
        for staging in STAGES {
            let host = cluster.vhost().await?;
            let mut messages = host.load("orders", 10, 64).await?;
            let client = host.connect().await?;
            for (exchange, key, arguments) in &bindings {
                client.bind("orders", exchange, key, arguments.clone()).await?;
            }
            if without_agents() {
                // The management API does not give a decimal away.
                needs_agents(cluster, &host, &["--staging", staging], "not-amqp").await?;
                for (exchange, key, arguments) in bindings.iter().filter(|binding| binding.2 == every_type()) {
                    client
                        .channel
                        .queue_unbind("orders".into(), (*exchange).into(), (*key).into(), arguments.clone())
                        .await?;
                }
            }
            let before = exact_bindings(cluster, &host).await?;
            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;
            assert_eq!(exact_bindings(cluster, &host).await?, before);

            let client = host.connect().await?;
            for exchange in ["amq.direct", "amq.fanout", "amq.topic", "amq.headers"] {
                let message = Message::new("order", exchange).with(|old| old.with_headers(matching.clone()));
                client.publish(exchange, std::slice::from_ref(&message)).await?;
                messages.push(message);
            }
            client.channel.queue_unbind("orders".into(), "amq.headers".into(), "".into(), matching.clone()).await?;
            client.publish("amq.headers", &messages[messages.len() - 1..]).await?;
            host.expect("orders", "quorum", &messages).await?;
        }
        Ok(())
    });
}

#[test]
fn auto_delete_exchanges_survive_the_loss_of_their_only_queue() {
    shared(async |cluster| {
        for staging in STAGES {
            let host = cluster.vhost().await?;
            let client = host.connect().await?;
            let options = ExchangeDeclareOptions { durable: true, auto_delete: true, ..Default::default() };
            for (queue, count) in [("full", 50), ("empty", 0)] {
                host.load(queue, count, 64).await?;
                // The deletion of the inner one would take the outer one with it.
                let (inner, outer) = (format!("{queue}-inner"), format!("{queue}-outer"));
                for exchange in [&inner, &outer] {
                    client
                        .channel
                        .exchange_declare(exchange.as_str().into(), ExchangeKind::Fanout, options, table([]))
                        .await?;
                }
                client
                    .channel
                    .exchange_bind(
                        inner.as_str().into(),
                        outer.as_str().into(),
                        "".into(),
                        Default::default(),
                        table([]),
                    )
                    .await?;
                client.bind(queue, &inner, "", table([])).await?;
            }
            let topology = host.topology().await?;
            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;

            host.expect_topology(&topology).await?;
            host.expect("full", "quorum", &backlog("full", 50, 64)).await?;
            host.expect("empty", "quorum", &[]).await?;
        }
        Ok(())
    });
}

#[test]
fn long_and_odd_names_migrate() {
    shared(async |cluster| {
        let names = [
            "n".repeat(240),
            format!("{}1", "n".repeat(254)),
            format!("{}2", "n".repeat(254)),
            "é".repeat(120),
            "../a b/\"c\">>). %2F #?".into(),
        ];
        for staging in STAGES {
            let host = cluster.plain_vhost(&format!("{staging}/ü \"x\" 100%")).await?;
            host.mirror(".*").await?;
            for name in &names {
                host.load(name, 20, 64).await?;
            }
            let topology = host.topology().await?;
            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;
            host.expect_topology(&topology).await?;
            for name in &names {
                host.expect(name, "quorum", &backlog(name, 20, 64)).await?;
            }
        }
        Ok(())
    });
}

const SHARDS: [(&str, &str); 4] = [("shard-c", "3"), ("shard-a", "1"), ("shard-d", "4"), ("shard-b", "2")];

async fn publish_keys(host: &Vhost) -> Result<()> {
    let messages: Vec<_> = (0..200).map(|number| Message::new(&format!("key-{number}"), "")).collect();
    host.publish("shards", &messages).await
}

#[test]
fn each_key_of_a_consistent_hash_exchange_keeps_its_queue() {
    shared(async |cluster| {
        for (options, migrated) in [(&[][..], 4), (&["--queue", "shard-a"], 1), (&["--staging", "queue"], 4)] {
            let host = cluster.vhost().await?;
            let client = host.connect().await?;
            client.exchange("shards", "x-consistent-hash").await?;
            for (queue, weight) in SHARDS {
                host.declare(queue, table([])).await?;
                client.bind(queue, "shards", weight, table([])).await?;
            }
            publish_keys(&host).await?;
            let migrated = match without_agents() {
                true => needs_agents(cluster, &host, options, "hash-ring").await.map(|()| 0)?,
                false => cluster.migrate(&host, options).await?.exited(0).map(|_| migrated)?,
            };
            publish_keys(&host).await?;

            assert_eq!(host.queues().await?.values().filter(|queue| queue["type"] == "quorum").count(), migrated);
            let mut total = 0;
            for (queue, _) in SHARDS {
                let messages = host.take_all(queue).await?;
                let (before, after) = messages.split_at(messages.len() / 2);
                assert!(!before.is_empty() && before == after, "{queue} gets other keys after {options:?}");
                total += messages.len();
            }
            assert_eq!(total, 400);
        }
        Ok(())
    });
}

#[test]
fn what_clients_do_between_the_check_and_the_fence_survives() {
    shared(async |cluster| {
        cluster.relaunch(&slow_at(Launch::new(), "coordinator.prepared", 3000), &Launch::new()).await?;
        let host = cluster.vhost().await?;
        let mut messages = host.load("orders", 10, 64).await?;
        let client = host.connect().await?;
        let (started, topology) = tokio::join!(cluster.migrate(&host, &[]), async {
            cluster.coordinator.reached("coordinator.prepared", 1).await?;
            client.bind("orders", "amq.topic", "late.*", table([])).await?;
            messages.push(Message::new("late.order", "late"));
            client.publish("amq.topic", &messages[10..]).await?;
            host.topology().await
        });
        started?.exited(0)?;
        host.expect_topology(&topology?).await?;
        host.expect("orders", "quorum", &messages).await
    });
}

#[test]
fn classic_arguments_are_dropped_and_all_others_kept() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let arguments = table([
            ("x-queue-type", text("classic")),
            ("x-max-priority", AMQPValue::LongInt(4)),
            ("x-queue-mode", text("lazy")),
            ("x-queue-master-locator", text("client-local")),
            ("x-queue-version", AMQPValue::LongInt(2)),
            ("x-max-length", AMQPValue::LongInt(1000)),
            ("x-max-length-bytes", AMQPValue::LongLongInt(1_000_000)),
            ("x-overflow", text("reject-publish")),
            ("x-single-active-consumer", AMQPValue::Boolean(true)),
            ("x-dead-letter-exchange", text("amq.fanout")),
            ("x-team", text("payments")),
            ("revision", AMQPValue::ShortInt(3)),
        ]);
        host.declare("orders", arguments).await?;
        host.publish("", &backlog("orders", 10, 64)).await?;
        cluster.migrate(&host, &["--accept", "priority-dropped"]).await?.exited(0)?;

        let kept = json!({
            "x-queue-type": "quorum", "x-max-length": 1000, "x-max-length-bytes": 1_000_000,
            "x-overflow": "reject-publish", "x-single-active-consumer": true, "x-dead-letter-exchange": "amq.fanout",
            "x-team": "payments", "revision": 3,
        });
        assert_eq!(host.queue("orders").await?["arguments"], kept);
        // A quorum queue with a single active consumer refuses a get.
        let client = host.connect().await?;
        let consumer = client.channel.basic_consume("orders".into(), "".into(), Default::default(), table([])).await?;
        let found: Vec<_> = consumer.take(10).map_ok(Message::from).try_collect().await?;
        ensure_same(&backlog("orders", 10, 64), &found)
    });
}

#[test]
fn hundreds_of_bindings_survive_a_crash_in_the_swap() {
    shared(async |cluster| {
        cluster.relaunch(&Launch::new(), &crash_at(Launch::new(), "agent.swap.bound")).await?;
        let mut backlogs = Backlogs::prepare(cluster.vhost().await?, &[(10, 64)]).await?;
        backlogs.queues[0].extra_bindings = 300;
        backlogs.fill(&table([])).await?;
        backlogs.note_topology().await?;
        start(cluster, &backlogs.host, &[]).await?;
        assert_eq!(completes(cluster, &backlogs).await?, 1);
        Ok(())
    });
}

#[test]
fn unsuitable_arguments_block_the_run() {
    shared(async |cluster| {
        let hour = AMQPValue::LongInt(3_600_000);
        for (name, value) in
            [("x-overflow", text("reject-publish-dlx")), ("x-message-ttl", hour.clone()), ("x-expires", hour)]
        {
            let host = cluster.vhost().await?;
            host.declare("orders", table([(name, value)])).await?;
            let messages = backlog("orders", 10, 64);
            host.publish("", &messages).await?;
            cluster.migrate(&host, &[]).await?.exited(3)?.says("orders")?;
            host.expect("orders", "classic", &messages).await?;
        }
        Ok(())
    });
}

#[test]
fn full_queues_keep_every_message_and_their_limits_still_act() {
    const FULL: usize = 100;
    shared(async |cluster| {
        for staging in STAGES {
            let host = cluster.vhost().await?;
            let mut queues = Vec::new();
            for (limit, value) in [("x-max-length", FULL), ("x-max-length-bytes", FULL * 64)] {
                for overflow in ["drop-head", "reject-publish"] {
                    let queue = format!("{limit}-{overflow}");
                    let value = AMQPValue::LongInt(value.try_into()?);
                    host.declare(&queue, table([(limit, value), ("x-overflow", text(overflow))])).await?;
                    let messages = backlog(&queue, FULL + 5, 64);
                    host.publish("", &messages[..FULL]).await?;
                    queues.push((queue, overflow, messages));
                }
            }
            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;

            let client = host.connect().await?;
            for (queue, overflow, messages) in queues {
                if overflow == "drop-head" {
                    client.publish("", &messages[FULL..=FULL]).await?;
                    host.expect(&queue, "quorum", &messages[1..=FULL]).await?;
                    continue;
                }
                // A quorum queue lets a few more in before it refuses.
                let mut held = FULL;
                while client.publish("", &messages[held..=held]).await.is_ok() {
                    held += 1;
                    assert!(held < messages.len(), "{queue} refuses nothing");
                }
                host.expect(&queue, "quorum", &messages[..held]).await?;
            }
        }
        Ok(())
    });
}
