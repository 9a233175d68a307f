//! The fence.

use anyhow::{Context, Result, ensure};
use quorate_core::Fault;
use quorate_engine::broker::Place;
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::{FenceChange, KeepAlive, Limits};

use super::{CLASSIC, Fixture, Subject, eventually, same};

const LIMITS: Limits = Limits { max_connections: Some(50), max_queues: Some(500) };

async fn change(fixture: &dyn Fixture, action: Action) -> quorate_core::Result<()> {
    let change = FenceChange { vhost: fixture.vhost().into(), action: Some(action), ..FenceChange::default() };
    fixture.broker(0).change_fence(&change).await
}

pub async fn the_fence_keeps_out_all_but_the_engine(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "fenced", &CLASSIC, "abc").await?;
    fixture.hold("fenced", 2).await?;
    same(queue.observe().await?.fenced, false)?;

    change(fixture, Action::Refuse(true)).await?;
    same((queue.observe().await?.fenced, fixture.can_connect().await), (true, false))?;
    queue.reaches((1, 2)).await?;
    change(fixture, Action::Close(KeepAlive::default())).await?;
    queue.reaches((3, 0)).await?;
    let vhost = async || queue.broker.inventory(queue.at.vhost, false).await?.vhost.context("it has no virtual host");
    let listed = vhost().await?.queues.into_iter().find(|queue| queue.name == "fenced");
    let held = if fixture.abilities().sees_inside { 2 } else { 0 };
    same(listed.and_then(|queue| queue.depth).map(|depth| depth.redelivered), Some(held))?;
    same(queue.drain(3).await?.messages, 3)?;

    change(fixture, Action::DefaultQueueType("classic".into())).await?;
    same(queue.observe().await?.default_queue_type, "classic")?;
    change(fixture, Action::DefaultQueueType(String::new())).await?;
    change(fixture, Action::Lift(LIMITS)).await?;
    let vhost = vhost().await?;
    // A release with no mirroring gives every virtual host a default.
    let unset = if fixture.mirrors() { "" } else { "classic" };
    same((vhost.limits, &*vhost.default_queue_type, fixture.can_connect().await), (Some(LIMITS), unset, true))
}

pub async fn a_lift_is_noticed_even_if_it_is_undone(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "breached", &CLASSIC, "").await?;
    change(fixture, Action::Refuse(true)).await?;
    fixture.set_limits(LIMITS).await?;
    // From the outside, only a lift that lasts until the next look can be seen.
    if !fixture.abilities().sees_inside {
        eventually(async || same(queue.observe().await?.fenced, false)).await?;
    }
    fixture.set_limits(Limits { max_connections: Some(0), ..LIMITS }).await?;
    eventually(async || same(queue.observe().await?.fenced, false)).await?;
    let audit = async || anyhow::Ok(fixture.broker(1).audit(queue.at.vhost, &[queue.at.look()]).await?[0].fenced);
    same(audit().await?, false)?;

    change(fixture, Action::Refuse(true)).await?;
    same(audit().await?, true)?;
    Ok(change(fixture, Action::Lift(Limits::default())).await?)
}

pub async fn a_virtual_host_that_is_gone_is_not_found(fixture: &dyn Fixture) -> Result<()> {
    let (broker, at) = (fixture.broker(0), Place { vhost: "gone", queue: "gone", key: "gone" });
    let change = |action| FenceChange { vhost: at.vhost.into(), action: Some(action), ..FenceChange::default() };
    let failures = [
        broker.inventory(at.vhost, false).await.err(),
        broker.observe(at.look()).await.err(),
        broker.audit(at.vhost, &[at.look()]).await.err(),
        broker.channel(at).await.err(),
        broker.consume(at, 1, "gone").await.err(),
        broker.change_fence(&change(Action::Refuse(true))).await.err(),
    ];
    ensure!(failures.iter().all(|it| matches!(it, Some(Fault::NotFound(_)))), "the calls gave {failures:?}");
    Ok(broker.change_fence(&change(Action::Lift(LIMITS))).await?)
}
