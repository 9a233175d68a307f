//! Putting messages back.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_engine::broker::{Batch, OwnMessage, Piece, Window};
use tokio::time::{sleep, timeout};

use super::{CLASSIC, Fixture, QUORUM, Settings, Subject, ledger, same};

/// For the time that a publish takes, in milliseconds.
const SLACK: u64 = 400;

impl Subject<'_> {
    async fn fill(&self, batch: &Batch) -> Result<()> {
        let mut publisher = self.broker.publish(self.at, Window::WIDE, None).await?;
        publisher.publish(&batch.pieces, batch.messages).await?;
        Ok(publisher.close().await?)
    }
}

pub async fn messages_of_any_size_go_back_as_they_were(fixture: &dyn Fixture) -> Result<()> {
    let source = Subject::loaded(fixture, "sizes", &CLASSIC, "").await?;
    let bodies = [vec![], (0..700_000).map(|at| (at % 251) as u8).collect(), vec![7], vec![7]];
    for body in &bodies {
        fixture.publish("", "sizes", body, None).await?;
    }
    let batch = source.drain(4).await?;
    same(batch.body_bytes, 700_002)?;

    let target = Subject::loaded(fixture, "sizes-again", &QUORUM, "").await?;
    let mut publisher = target.broker.publish(target.at, Window::NARROW, Some(("sizes-again", 10))).await?;
    let mut rest = &batch.pieces[..];
    while let Some(piece) = Piece::take(&mut rest) {
        let mut alone = Vec::new();
        piece.write(&mut alone);
        publisher.publish(&alone, piece.last.into()).await?;
    }
    publisher.settle().await?;
    same(publisher.confirmed(), 4)?;
    publisher.close().await?;
    same(ledger(&target.take_over("sizes-again").await?), Some((14, true)))?;
    let found: Vec<_> = fixture.take_all("sizes-again").await?.into_iter().map(|(body, _)| body).collect();
    ensure!(found == bodies, "the bodies differ");
    Ok(())
}

pub async fn a_deadline_is_kept(fixture: &dyn Fixture) -> Result<()> {
    let by_queue = Settings { message_ttl_ms: Some(60_000), ..CLASSIC };
    for (name, settings, ttl) in [("own-ttl", CLASSIC, Some(60_000)), ("queue-ttl", by_queue, None)] {
        let source = Subject::loaded(fixture, name, &settings, "").await?;
        let before = fixture.now();
        fixture.publish("", name, b"a", ttl).await?;
        let batch = source.drain(1).await?;
        let deadline = batch.earliest_deadline_ms.context("it has no deadline")?;
        ensure!((before..=fixture.now() + 1).contains(&(deadline - 60_000)), "{name} has the wrong deadline");

        fixture.delete(name).await?;
        let target = Subject::loaded(fixture, name, &Settings { quorum: true, ..settings }, "").await?;
        sleep(Duration::from_millis(2 * SLACK)).await;
        target.fill(&batch).await?;
        let kept = target.drain(1).await?.earliest_deadline_ms.context("it has lost its deadline")?;
        ensure!(kept.abs_diff(deadline) < SLACK, "the deadline in {name} went from {deadline} to {kept}");
    }
    Ok(())
}

/// The deadline that is given is then the earliest at which the message can expire once it is back.
pub async fn a_ttl_starts_again(fixture: &dyn Fixture) -> Result<()> {
    let source = Subject::loaded(fixture, "own-ttl", &CLASSIC, "").await?;
    fixture.publish("", "own-ttl", b"a", Some(4 * SLACK)).await?;
    let before = fixture.now();
    let batch = source.drain(1).await?;
    let deadline = batch.earliest_deadline_ms.context("it has no deadline")?;
    ensure!((before..=fixture.now()).contains(&(deadline - 4 * SLACK)), "it has the wrong deadline");

    let target = Subject::loaded(fixture, "own-ttl-again", &QUORUM, "").await?;
    sleep(Duration::from_millis(4 * SLACK)).await;
    target.fill(&batch).await?;
    target.reaches((1, 0)).await?;
    target.reaches((0, 0)).await
}

pub async fn a_plug_holds_expiry_off(fixture: &dyn Fixture) -> Result<()> {
    let source = Subject::loaded(fixture, "overdue", &CLASSIC, "").await?;
    fixture.publish("", "overdue", b"a", Some(SLACK)).await?;
    fixture.publish("", "overdue", b"b", None).await?;
    fixture.publish("", "overdue", b"c", None).await?;
    let batch = source.drain(3).await?;
    sleep(Duration::from_millis(SLACK)).await;

    for (name, settings) in [("plugged-classic", CLASSIC), ("plugged-quorum", QUORUM)] {
        let queue = Subject::loaded(fixture, name, &settings, "").await?;
        queue
            .fill(&Batch { pieces: queue.broker.encode(OwnMessage::Plug).into(), messages: 1, ..Batch::default() })
            .await?;
        queue.fill(&batch).await?;
        sleep(Duration::from_millis(50)).await;
        queue.reaches((4, 0)).await?;
        same(queue.broker.may_be_plugged(queue.at).await?, true)?;

        queue.broker.unplug(queue.at).await?;
        queue.reaches((2, 0)).await?;
        // A classic queue's head is hidden from the inside. From the outside, an adapter remembers what it took.
        same(queue.broker.may_be_plugged(queue.at).await?, !settings.quorum && fixture.abilities().sees_inside)?;
        queue.broker.unplug(queue.at).await?;
        queue.reaches((2, 0)).await?;
        same(queue.letters().await?.to_lowercase(), "bc")?;
    }
    Ok(())
}

pub async fn a_publisher_does_not_follow_the_name(fixture: &dyn Fixture) -> Result<()> {
    let batch = Subject::loaded(fixture, "stray", &CLASSIC, "a").await?.drain(1).await?;
    let queue = Subject::loaded(fixture, "replaced", &QUORUM, "").await?;
    queue.broker.label(queue.at, "replaced", false).await?;
    let mut publisher = queue.broker.publish(queue.at, Window::WIDE, None).await?;
    fixture.delete("replaced").await?;
    fixture.declare("replaced", 0, &QUORUM).await?;

    let published = async {
        publisher.publish(&batch.pieces, 1).await?;
        publisher.settle().await
    };
    ensure!(!matches!(timeout(Duration::from_millis(SLACK), published).await, Ok(Ok(()))), "it was confirmed");
    same(queue.letters().await?, "")
}

/// Such a publisher follows the name to the next queue, which the engine then tells by its label.
pub async fn a_publish_to_a_missing_name_fails(fixture: &dyn Fixture) -> Result<()> {
    let batch = Subject::loaded(fixture, "stray", &CLASSIC, "a").await?.drain(1).await?;
    let queue = Subject::loaded(fixture, "replaced", &QUORUM, "").await?;
    let mut publisher = queue.broker.publish(queue.at, Window::WIDE, None).await?;
    fixture.delete("replaced").await?;
    let has_failed = publisher.publish(&batch.pieces, 1).await.is_err() || publisher.settle().await.is_err();
    same((has_failed, publisher.confirmed()), (true, 0))
}

pub async fn a_length_limit_drops_the_head(fixture: &dyn Fixture) -> Result<()> {
    let batch = Subject::loaded(fixture, "unlimited", &CLASSIC, "abc").await?.drain(3).await?;
    let queue = Subject::loaded(fixture, "limited", &Settings { max_length: Some(2), ..QUORUM }, "").await?;
    queue.fill(&batch).await?;
    same(queue.letters().await?, "bc")
}

/// A quorum queue puts what comes back behind what came back before, so marking fewer a second time reorders them.
pub async fn marked_messages_come_back_as_their_queue_returns_them(fixture: &dyn Fixture) -> Result<()> {
    for (name, settings, expected) in [("marked-classic", CLASSIC, "ABCd"), ("marked-quorum", QUORUM, "BCAd")] {
        let queue = Subject::loaded(fixture, name, &settings, "abcd").await?;
        for messages in [3, 3, 1] {
            queue.broker.mark_redelivered(queue.at, messages).await?;
            queue.reaches((4, 0)).await?;
        }
        same(queue.letters().await?, expected)?;
    }
    Ok(())
}
