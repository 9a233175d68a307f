//! A drain gives what a consumer would have got, with the same messages marked as redelivered.

use anyhow::Result;
use futures::StreamExt;
use lapin::types::AMQPValue;
use quorate_tests::{Launch, Message, Vhost, backlog, ensure_same, eventually, table, without_agents};
use serde_json::json;

use crate::runner::shared;
use crate::support::faults::small_budget;
use crate::support::traffic::{expiring, numbered};

#[test]
fn transient_messages_that_a_restart_lost_do_not_come_back() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("mirror", ".*", "queues", 0, json!({"ha-mode": "exactly", "ha-params": 1})).await?;
        let mut messages = backlog("orders", 6000, 64);
        messages
            .iter_mut()
            .skip(1)
            .step_by(2)
            .for_each(|it| it.properties = it.properties.clone().with_delivery_mode(1));
        let client = host.connect_to(1).await?;
        for queue in ["orders", "twin"] {
            client.declare(queue, table([])).await?;
            client.bind(queue, "amq.direct", "orders", table([])).await?;
        }
        client.publish("amq.direct", &messages).await?;
        client.close().await?;
        cluster.nodes[1].ctl(&["stop_app"]).await?;
        cluster.nodes[1].ctl(&["start_app"]).await?;
        cluster.ready().await?;

        let consumed = host.take_all("twin").await?;
        assert!((3000..3100).contains(&consumed.len()), "a consumer got {}", consumed.len());
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("orders", "quorum", &consumed).await
    });
}

/// Takes every message, and fails unless they are `expected` and just the first `held` are marked. It leaves all of
/// them acknowledged.
async fn expect_marked(host: &Vhost, queue: &str, expected: &[Message], held: usize) -> Result<()> {
    let client = host.connect().await?;
    let (mut marks, mut found) = (Vec::new(), Vec::new());
    while let Some(delivery) = client.get(queue).await? {
        delivery.ack(Default::default()).await?;
        marks.push(delivery.redelivered);
        found.push(delivery.into());
    }
    assert_eq!(marks, (0..expected.len()).map(|index| index < held).collect::<Vec<_>>(), "in {queue}");
    ensure_same(expected, &found)?;
    client.close().await
}

#[test]
fn messages_that_a_consumer_held_are_marked_as_redelivered() {
    shared(async |cluster| {
        cluster.relaunch(&small_budget(), &Launch::new()).await?;
        for options in [&[][..], &["--reopen", "early"], &["--staging", "queue"]] {
            let host = cluster.vhost().await?;
            host.declare("limited", table([("x-max-length", AMQPValue::LongInt(5))])).await?;
            let mut queues = vec![
                ("limited", numbered("limited", "job", 5), 3),
                ("browsed", numbered("browsed", "job", 5), 3),
                ("consumed", backlog("consumed", 300, 4096), 150),
                ("unread", numbered("unread", "job", 5), 0),
            ];
            if options.is_empty() {
                queues.push(("expiring", expiring(numbered("expiring", "job", 5), |_| 3_600_000), 3));
            }
            for rollback in [false, true] {
                let (consumer, mut holders) = (host.connect().await?, Vec::new());
                for (queue, messages, held) in &queues {
                    if !rollback && *queue != "limited" {
                        host.declare(queue, table([])).await?;
                    }
                    host.publish("", messages).await?;
                    if *held > 0 {
                        consumer.channel.basic_qos(*held as u16, Default::default()).await?;
                        let deliveries = consumer
                            .channel
                            .basic_consume((*queue).into(), "".into(), Default::default(), table([]))
                            .await?;
                        assert_eq!(deliveries.clone().take(*held).count().await, *held);
                        holders.push(deliveries);
                    }
                }
                if rollback && without_agents() {
                    eventually("the statistics, which alone show a quorum queue's depth", async || {
                        let limited = host.management.get(&["queues", &host.name, "limited"]).await?;
                        anyhow::ensure!(limited["messages_unacknowledged"] == 3, "they lag");
                        Ok(())
                    })
                    .await?;
                }
                match rollback {
                    false => cluster.migrate(&host, options).await?.exited(0)?,
                    true => cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?,
                };
                for (queue, messages, held) in &queues {
                    expect_marked(&host, queue, messages, *held).await?;
                }
            }
        }
        Ok(())
    });
}
