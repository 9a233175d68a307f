//! A node's death.

use anyhow::{Context, Result, ensure};
use quorate_engine::broker::Window;

use super::{CLASSIC, Fixture, QUORUM, Subject, eventually, ledger, read, same};

pub async fn a_death_takes_ledgers_and_leaves_labels(fixture: &dyn Fixture) -> Result<()> {
    let (mirrored, quorum) = (Subject::named(fixture, "failing-classic"), Subject::named(fixture, "failing-quorum"));
    fixture.declare(mirrored.at.queue, 1, &CLASSIC).await?;
    fixture.declare(quorum.at.queue, 1, &QUORUM).await?;
    for body in [b"a", b"b", b"c"] {
        fixture.publish("", mirrored.at.queue, body, None).await?;
    }
    mirrored.broker.label(mirrored.at, "source", false).await?;

    // The first node counts acknowledgements for a leader on the second, and the second counts confirms.
    let mut consumer = mirrored.broker.consume(mirrored.at, 1, "acknowledgements").await?;
    let batch = read(&mut *consumer, 1).await?;
    let mut publisher = fixture.broker(1).publish(quorum.at, Window::WIDE, Some(("confirms", 0))).await?;
    publisher.publish(&batch.pieces, 1).await?;
    publisher.close().await?;
    let dead = fixture.broker(1).node().await?;
    fixture.kill_second_node().await?;

    ensure!(read(&mut *consumer, 1).await.is_err(), "the consumer did not fail");
    // From the outside, any node speaks for the others, and the count of confirms is kept there too.
    let is_inside = fixture.abilities().sees_inside;
    ensure!(!is_inside || fixture.broker(1).observe(quorum.at.look()).await.is_err(), "the dead node answers");
    let mut survivors = vec![(quorum, "confirms", (!is_inside).then_some((1, true)), "", "a")];
    if fixture.mirrors() {
        survivors.push((mirrored, "acknowledgements", None, "source", "ABC"));
    } else {
        let seen = mirrored.observe().await;
        ensure!(!seen.as_ref().is_ok_and(|seen| seen.depth().is_ok()), "a queue that is down gave {seen:?}");
    }
    for (queue, name, counted, label, letters) in survivors {
        let seen = eventually(async || {
            let seen = queue.take_over(name).await?;
            same(seen.depth()?.map(|depth| depth.ready), Some(letters.len() as u64))?;
            ensure!(seen.queue.as_ref().context("it is missing")?.leader != dead, "it has its old leader");
            Ok(seen)
        });
        let seen = seen.await?;
        same((ledger(&seen), &*seen.label, seen.running_nodes.len(), seen.nodes), (counted, label, 2, 3))?;
        same(queue.letters().await?, letters)?;
    }
    Ok(())
}
