//! Labels, declarations, bindings and the inventory.

use anyhow::{Context, Result, ensure};
use quorate_core::Fault;
use quorate_engine::broker::Look;

use super::{CLASSIC, Fixture, QUORUM, Settings, Subject, declaration, eventually, ledger, same};

pub async fn a_label_tells_a_queue_from_the_next_of_its_name(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "labelled", &CLASSIC, "").await?;
    same(queue.observe().await?.label, "")?;
    queue.broker.label(queue.at, "first", true).await?;
    let seen = queue.take_over("first").await?;
    same((&*seen.label, ledger(&seen)), ("first", Some((0, true))))?;

    // Only a barrier looks for a ledger on other nodes. One that is kept outside the broker is on none.
    let look = Look { ledger: Some("first".into()), ..queue.at.look() };
    let other = fixture.broker(1);
    let seen = other.observe(look.clone()).await?;
    same((&*seen.label, ledger(&seen)), ("first", (!fixture.abilities().sees_inside).then_some((0, true))))?;
    same(ledger(&other.observe(Look { barrier: true, ..look.clone() }).await?), Some((0, true)))?;
    other.forget("run").await?;
    same(ledger(&other.observe(Look { barrier: true, ..look }).await?), None)?;

    fixture.delete("labelled").await?;
    same(queue.observe().await?.queue, None)?;
    fixture.declare("labelled", 0, &CLASSIC).await?;
    same(queue.observe().await?.label, "")
}

pub async fn a_declaration_is_exact_and_stale_where_the_name_is_taken(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject { broker: fixture.broker(1), ..Subject::named(fixture, "declared") };
    let wanted = declaration(&Settings { max_length: Some(7), ..QUORUM });
    let mut channel = queue.broker.channel(queue.at).await?;
    channel.declare_queue(&wanted).await?;
    channel.declare_queue(&wanted).await?;
    channel.close().await?;

    let seen = queue.broker.audit(queue.at.vhost, &[queue.at.look()]).await?.pop().context("it was left out")?;
    same((seen.absent_members.len(), seen.running_nodes.len(), seen.nodes), (0, 3, 3))?;
    same(seen.quorum_group_size.filter(|&size| size != 3), None)?;
    let made = seen.queue.context("it is missing")?;
    same((&*made.r#type, made.replicas.len(), made.leader), ("quorum", 2, queue.broker.node().await?))?;
    same(made.arguments, wanted.arguments)?;
    ensure!(made.effective_policy.is_empty(), "the mirroring policy applies to it");

    let taken = Subject::loaded(fixture, "taken", &CLASSIC, "").await?;
    let outcome = taken.broker.channel(taken.at).await?.declare_queue(&declaration(&QUORUM)).await;
    ensure!(matches!(outcome, Err(Fault::Stale(_))), "declaring over a classic queue gave {outcome:?}");
    Ok(())
}

pub async fn only_an_empty_queue_is_deleted_if_empty(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "deleted", &CLASSIC, "a").await?;
    let outcome = queue.broker.channel(queue.at).await?.delete_queue(true).await;
    ensure!(matches!(outcome, Err(Fault::Stale(_))), "deleting it gave {outcome:?}");
    queue.reaches((1, 0)).await?;

    let mut channel = queue.broker.channel(queue.at).await?;
    channel.purge_queue().await?;
    channel.delete_queue(true).await?;
    channel.delete_queue(false).await?;
    same(queue.observe().await?.queue, None)
}

pub async fn a_placeholder_keeps_an_auto_delete_exchange(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "bound", &CLASSIC, "").await?;
    fixture.bind("bound", "kept", true).await?;
    fixture.bind("bound", "lost", true).await?;
    let look = || Look { exchanges: Some(vec!["kept", "lost"]), ..queue.at.look() };
    let mut bindings = queue.broker.observe(look()).await?.bindings;
    same(bindings.len(), 2)?;
    bindings.retain(|binding| binding.source == "kept");

    let mut channel = queue.broker.channel(queue.at).await?;
    channel.bind_placeholder("placeholder", &[&bindings[0]]).await?;
    channel.delete_queue(false).await?;
    channel.declare_queue(&declaration(&QUORUM)).await?;
    channel.bind(&[&bindings[0]]).await?;
    channel.delete_exchange("placeholder").await?;
    channel.delete_exchange("placeholder").await?;
    channel.close().await?;

    let seen = queue.broker.observe(look()).await?;
    same((seen.bindings, seen.missing_exchanges), (bindings, vec!["lost".to_owned()]))?;
    fixture.publish("kept", "bound", b"a", None).await?;
    same(queue.letters().await?, "a")
}

pub async fn the_inventory_shows_backlogs_and_clients(fixture: &dyn Fixture) -> Result<()> {
    let queue = Subject::loaded(fixture, "listed", &CLASSIC, "ab").await?;
    fixture.publish("", "listed", b"c", Some(600_000)).await?;
    fixture.bind("listed", "feeder", false).await?;
    fixture.hold("listed", 2).await?;
    let vhost = eventually(async || {
        let vhost = queue.broker.inventory(queue.at.vhost, false).await?.vhost.context("it has no virtual host")?;
        ensure!(vhost.connections > 0, "it shows no connection");
        Ok(vhost)
    });
    let vhost = vhost.await?;
    let listed = vhost.queues.iter().find(|queue| queue.name == "listed").context("the queue is missing")?;
    let depth = listed.depth.context("it has no depth")?;
    same((depth.ready, depth.unacknowledged), (1, 2))?;
    if fixture.abilities().sees_inside {
        same((depth.ready_bytes, depth.unacknowledged_bytes, listed.head_expires), (1, 2, true))?;
    }
    same(listed.effective_policy.contains_key("ha-mode"), fixture.mirrors())?;
    same(vhost.bindings.iter().filter(|binding| binding.source == "feeder").count(), 1)
}
