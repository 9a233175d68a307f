//! A message expires when it would have if its queue had not moved.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lapin::types::AMQPValue;
use quorate_tests::{Cluster, Launch, Message, Outcome, Vhost, table};
use tokio::time::sleep;

use super::{EARLY, QUEUE, SPOOL, browsing, consuming};
use crate::runner::shared;
use crate::support::faults::slow_at;
use crate::support::traffic::dead_letters_to;

const TTL: Duration = Duration::from_secs(6);
const WAIT: Duration = Duration::from_secs(3);
/// A TTL that started again would end at least [`WAIT`] late.
const SLACK: Duration = Duration::from_secs(2);
const MOVING: [&str; 3] = ["own-ttl", "queue-ttl", "overdue"];

fn expiring_in(queue: &str, ttl: Duration) -> Message {
    Message::new(queue, queue).with(|properties| properties.with_expiration(ttl.as_millis().to_string().into()))
}

async fn with_queues(cluster: &mut Cluster) -> Result<Vhost> {
    let host = cluster.vhost().await?;
    host.mirror("^(?!sink|clock)").await?;
    host.declare("sink", table([])).await?;
    for queue in MOVING.into_iter().chain(["clock"]) {
        let mut arguments = dead_letters_to("sink");
        if queue == "queue-ttl" {
            arguments.insert("x-message-ttl".into(), AMQPValue::LongLongInt(TTL.as_millis() as i64));
        }
        host.declare(queue, arguments).await?;
    }
    Ok(host)
}

/// Lets messages wait, has `run` make their queues of the type `kind`, and watches them expire.
async fn expire_on_time(host: &Vhost, kind: &str, run: impl Future<Output = Result<Outcome>>) -> Result<()> {
    let earliest = Instant::now() + TTL;
    let messages = [
        expiring_in("own-ttl", TTL),
        Message::new("queue-ttl", "queue-ttl"),
        // Nothing expires behind a head that does not.
        Message::new("overdue", "head"),
        expiring_in("overdue", WAIT - Duration::from_millis(100)),
    ];
    host.publish("", &messages).await?;
    let latest = Instant::now() + TTL;
    sleep(WAIT).await;
    run.await?.exited(0)?;

    let client = host.connect().await?;
    let head = client.next("overdue").await?;
    head.ack(Default::default()).await?;
    ensure!(head.data == b"head" && client.get("overdue").await?.is_none(), "an overdue message was delivered");
    // The broker's own timer marks what is late, so that a slow machine delays the mark too.
    client.publish("", &[expiring_in("clock", latest.saturating_duration_since(Instant::now()) + SLACK)]).await?;

    let mut expired = Vec::new();
    while expired.len() < MOVING.len() {
        let letter = client.next("sink").await?;
        letter.ack(Default::default()).await?;
        let from = String::from_utf8(letter.data)?;
        ensure!(from != "clock", "only {expired:?} expired on time");
        ensure!(from == "overdue" || Instant::now() >= earliest, "{from} expired early");
        expired.push(from);
    }
    ensure!(MOVING.iter().all(|queue| expired.iter().any(|from| from == queue)), "{expired:?} expired");
    client.channel.queue_purge("clock".into(), Default::default()).await?;
    let queues = host.queues().await?;
    ensure!(MOVING.iter().all(|queue| queues[*queue]["type"] == kind), "{queues:?}");
    // It may have expired just now.
    client.channel.queue_purge("sink".into(), Default::default()).await?;
    client.close().await
}

#[test]
fn with_agents_a_message_that_has_waited_keeps_its_deadline() {
    shared(async |cluster| {
        for (coordinator, way, rolls_back) in
            [(browsing(), SPOOL, true), (browsing(), EARLY, false), (consuming(), QUEUE, true)]
        {
            cluster.relaunch(&coordinator, &Launch::new()).await?;
            let host = with_queues(cluster).await?;
            let options = [way, ["--accept", "message-ttl"]].concat();
            expire_on_time(&host, "quorum", cluster.migrate(&host, &options)).await.context(way[1])?;
            if rolls_back {
                let rollback = cluster.quorate(&["rollback", "--yes"]);
                expire_on_time(&host, "classic", rollback).await.with_context(|| format!("back from {way:?}"))?;
            }
        }
        Ok(())
    });
}

#[test]
fn with_agents_a_message_that_falls_due_while_it_is_staged_is_dead_lettered_at_once() {
    shared(async |cluster| {
        let past_the_deadline = (TTL - WAIT).as_millis() as u32 + 500;
        cluster.relaunch(&browsing(), &slow_at(Launch::new(), "agent.swap.deleted", past_the_deadline)).await?;
        let host = with_queues(cluster).await?;
        expire_on_time(&host, "quorum", cluster.migrate(&host, &["--accept", "message-ttl"])).await
    });
}
