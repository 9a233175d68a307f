//! Browsing, consuming and expiry.

use std::time::Duration;

use anyhow::{Context, Result};
use quorate_core::Fault;
use quorate_engine::broker::{OwnMessage, Window};
use tokio::time::sleep;

use super::{CLASSIC, Fixture, QUORUM, Settings, Subject, eventually, ledger, read, same};

pub async fn a_browse_takes_nothing(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "browsed", &CLASSIC, "abc").await?;
    // A browse may end early.
    eventually(async || {
        let batch = read(&mut *queue.broker.browse(queue.at).await?, u64::MAX).await?;
        same((batch.messages, batch.body_bytes, batch.earliest_deadline_ms), (3, 3, None))
    })
    .await?;
    same(queue.letters().await?, "abc")
}

pub async fn a_browse_is_refused(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "browsed", &CLASSIC, "abc").await?;
    same(matches!(queue.broker.browse(queue.at).await, Err(Fault::Refused(_))), true)?;
    same(queue.letters().await?, "abc")
}

pub async fn what_is_not_acknowledged_comes_back_in_order(fixture: &dyn Fixture) -> Result<()> {
    for (name, settings) in [("consumed-classic", CLASSIC), ("consumed-quorum", QUORUM)] {
        let queue = Subject::loaded(fixture, name, &settings, "abcdef").await?;
        let mut consumer = queue.broker.consume(queue.at, 3, name).await?;
        queue.reaches((3, 3)).await?;
        consumer.cancel().await?;
        same(read(&mut *consumer, u64::MAX).await?.messages, 3)?;
        consumer.acknowledge(1).await?;
        consumer.close().await?;
        same(ledger(&queue.take_over(name).await?), Some((1, true)))?;
        queue.reaches((5, 0)).await?;
        same(queue.letters().await?, "BCdef")?;
    }
    Ok(())
}

pub async fn an_eviction_leaves_an_exact_ledger_or_none(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "evicted", &CLASSIC, "abcd").await?;
    let mut consumer = fixture.broker(1).consume(queue.at, 4, "evicted").await?;
    read(&mut *consumer, 4).await?;
    consumer.acknowledge(2).await?;
    queue.reaches((0, 2)).await?;

    let seen = queue.take_over("evicted").await?;
    let depth = seen.depth()?.context("it is missing")?;
    let counted = fixture.abilities().sees_inside.then_some((2, true));
    same((ledger(&seen), depth.ready, depth.unacknowledged), (counted, 2, 0))?;
    same(consumer.next().await.is_err(), true)?;
    same(queue.letters().await?, "CD")
}

fn dead_letters_to(queue: &str, settings: Settings) -> Settings {
    Settings { dead_letters: Some((String::new(), queue.into())), ..settings }
}

pub async fn only_a_head_expires(fixture: &dyn Fixture) -> Result<()> {
    let grave = Subject::loaded(fixture, "grave", &CLASSIC, "").await?;
    let expired = async || anyhow::Ok(grave.broker.expired_messages().await?.values().sum::<u64>());
    for (name, settings) in [("expiring-classic", CLASSIC), ("expiring-quorum", QUORUM)] {
        let queue = Subject::loaded(fixture, name, &dead_letters_to("grave", settings), "a").await?;
        let before = expired().await?;
        fixture.publish("", name, b"b", Some(50)).await?;
        fixture.publish("", name, b"c", None).await?;
        sleep(Duration::from_millis(150)).await;
        queue.reaches((3, 0)).await?;

        same(queue.letters().await?, "ac")?;
        grave.reaches((1, 0)).await?;
        same(grave.letters().await?, "b")?;
        eventually(async || same(expired().await?, before + u64::from(fixture.abilities().counts_expiries))).await?;
    }
    Ok(())
}

pub async fn a_dead_letter_to_a_missing_name_is_lost(fixture: &dyn Fixture) -> Result<()> {
    let settings = dead_letters_to("late", Settings { message_ttl_ms: Some(50), ..CLASSIC });
    let queue = Subject::loaded(fixture, "orphaned", &settings, "a").await?;
    queue.reaches((0, 0)).await?;
    let late = Subject::loaded(fixture, "late", &CLASSIC, "").await?;
    fixture.publish("", "orphaned", b"b", None).await?;
    late.reaches((1, 0)).await?;
    same(late.letters().await?, "b")
}

pub async fn records_come_back_in_the_order_of_their_return(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "records", &QUORUM, "").await?;
    let mut publisher = queue.broker.publish(queue.at, Window::WIDE, None).await?;
    for record in [b"1", b"2", b"3"] {
        publisher.publish(&queue.broker.encode(OwnMessage::Record(record)), 1).await?;
    }
    publisher.close().await?;

    let mut channel = queue.broker.channel(queue.at).await?;
    let mut tags = Vec::new();
    while let Some((tag, _)) = channel.get_record().await? {
        tags.push(tag);
    }
    same(tags.len(), 3)?;
    for (returned, tag) in (1..).zip(tags.into_iter().rev()) {
        channel.requeue(tag).await?;
        queue.reaches((returned, 3 - returned)).await?;
    }
    for record in [b"3", b"2", b"1"] {
        same(channel.get_record().await?.context("a record is missing")?.1, &record[..])?;
    }
    drop(channel);
    queue.reaches((3, 0)).await
}
