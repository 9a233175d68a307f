//! What an operator can do to a queue in mid-refill, since the fence does not stop the management API.

use anyhow::{Context, Result, ensure};
use quorate_proto::v1::{Run, RunStatus};
use quorate_tests::{Backlogs, Cluster, Launch, Message, Vhost, ensure_same, eventually, table, text, without_agents};
use serde_json::json;

use crate::runner::shared;
use crate::support::faults::{
    ABOVE_BUDGET, ACCEPT_TTL, WITHIN_BUDGET, begin, completes, completes_but_for_repeats, ends, fails_whole, give_ttl,
    hold_at, load, meanwhile, small_budget, start,
};
use crate::support::traffic::{expiring, numbered};
use crate::support::{STAGES, spool_copies};

const CHUNK: &str = "agent.refill.chunk";

/// Has the first agent wait at the third of a refill's eight chunks.
async fn arm(cluster: &mut Cluster) -> Result<()> {
    cluster.coordinator.ensure_running(&small_budget())?;
    cluster.agents[0].restart(&Launch::new().failpoint(CHUNK, "2*off->1*sleep(1000)"))?;
    cluster.ready().await
}

async fn in_mid_refill(cluster: &Cluster, action: impl Future<Output = Result<()>>) -> Result<()> {
    cluster.agents[0].reached(CHUNK, 3).await?;
    cluster.agents[0].pause()?;
    let outcome = action.await;
    cluster.agents[0].unpause().and(outcome)
}

async fn armed(cluster: &mut Cluster) -> Result<Backlogs> {
    arm(cluster).await?;
    load(cluster, &[ABOVE_BUDGET]).await
}

async fn set_limit(host: &Vhost, limit: Option<u32>) -> Result<()> {
    let path = ["vhost-limits", &host.name, "max-connections"];
    match limit {
        Some(limit) => host.management.put(&path, json!({"value": limit})).await,
        None => host.management.delete(&path).await,
    }
}

async fn delete_queue(host: &Vhost) -> Result<()> {
    host.management.delete(&["queues", &host.name, "queue-0"]).await
}

async fn purge(host: &Vhost) -> Result<()> {
    eventually("messages to purge", async || {
        host.management.delete(&["queues", &host.name, "queue-0", "contents"]).await
    })
    .await
}

/// Empties the queue, and fails unless its backlog is there once and in order. Gives the other messages.
async fn others_beside(backlogs: &Backlogs) -> Result<Vec<Message>> {
    let backlog = &backlogs.queues[0].messages;
    let found = backlogs.host.take_all("queue-0").await?;
    let (staged, others): (Vec<_>, _) = found.into_iter().partition(|message| message.body.len() == ABOVE_BUDGET.1);
    ensure_same(backlog, &staged).map(|()| others)
}

fn repeats(run: &Run) -> u64 {
    run.counts.unwrap_or_default().possibly_repeated_messages
}

/// For some seconds a queue that is not migrating dead-letters into an exchange that nothing is bound to.
async fn start_feeding(host: &Vhost) -> Result<Vec<Message>> {
    host.mirror("^queue-").await?;
    host.declare("feeder", table([("x-dead-letter-exchange", text("amq.fanout"))])).await?;
    let letters = expiring(numbered("feeder", "letter", 300), |index| 500 + 20 * index);
    host.publish("", &letters).await.map(|()| letters)
}

async fn await_feeder(host: &Vhost, fewer_than: Option<u64>) -> Result<()> {
    eventually("dead letters", async || {
        ensure!(host.queue("feeder").await?["messages"].as_u64() < fewer_than, "the feeder still has them");
        Ok(())
    })
    .await
}

/// Returns once a dead letter has come by the new binding.
async fn bind_to_the_feed(host: &Vhost) -> Result<()> {
    host.management.post(&["bindings", &host.name, "e", "amq.fanout", "q", "queue-0"], json!({})).await?;
    await_feeder(host, host.queue("feeder").await?["messages"].as_u64()).await
}

/// Fails unless the queue gets every letter from some point on, beside its whole backlog.
async fn expect_backlog_and_letters(backlogs: &Backlogs, letters: Vec<Message>) -> Result<()> {
    await_feeder(&backlogs.host, Some(1)).await?;
    let arrived: Vec<_> = others_beside(backlogs).await?.into_iter().map(|letter| letter.body).collect();
    let sent: Vec<_> = letters.into_iter().map(|letter| letter.body).collect();
    ensure!(!arrived.is_empty() && sent.ends_with(&arrived), "{} letters arrived, or with a gap", arrived.len());
    Ok(())
}

#[test]
fn dead_letters_that_begin_around_the_swap_are_kept_and_so_is_the_backlog() {
    shared(async |cluster| {
        for (failpoint, status, kind) in [
            ("coordinator.swap.before", RunStatus::Failed, "classic"),
            ("coordinator.refill.before", RunStatus::Completed, "quorum"),
        ] {
            cluster.relaunch(&hold_at(failpoint), &Launch::new()).await?;
            let backlogs = load(cluster, &[ABOVE_BUDGET]).await?;
            let host = &backlogs.host;
            let letters = start_feeding(host).await?;
            start(cluster, host, &[]).await?;
            meanwhile(&cluster.coordinator, failpoint, bind_to_the_feed(host)).await?;
            ends(cluster, host, status).await?;
            expect_backlog_and_letters(&backlogs, letters).await?;
            assert_eq!(host.queue("queue-0").await?["type"], kind);
        }
        Ok(())
    });
}

#[test]
fn dead_letters_that_arrive_in_mid_refill_join_the_backlog() {
    shared(async |cluster| {
        for staging in STAGES {
            let backlogs = armed(cluster).await?;
            let host = &backlogs.host;
            let letters = start_feeding(host).await?;
            start(cluster, host, &["--staging", staging]).await?;
            in_mid_refill(cluster, bind_to_the_feed(host)).await?;

            let (run, _) = ends(cluster, host, RunStatus::Completed).await?;
            expect_backlog_and_letters(&backlogs, letters).await?;
            assert_eq!(repeats(&run), 0);
            assert_eq!(host.queue("queue-0").await?["type"], "quorum");
        }
        Ok(())
    });
}

#[test]
fn a_fence_that_is_lifted_in_mid_refill_repeats_nothing() {
    shared(async |cluster| {
        for imported in [false, true] {
            let backlogs = armed(cluster).await?;
            let host = &backlogs.host;
            start(cluster, host, &[]).await?;
            let limits = json!({"vhost": host.name, "component": "vhost-limits", "name": "limits", "value": {"max-connections": 9}});
            in_mid_refill(cluster, async {
                match imported {
                    true => host.management.post(&["definitions"], json!({"parameters": [limits]})).await.map(drop),
                    false => set_limit(host, None).await,
                }
            })
            .await?;
            completes(cluster, &backlogs).await?;
            cluster.quorate(&["status"]).await?.says("fence-lifted")?;
        }
        Ok(())
    });
}

#[test]
fn what_a_client_publishes_while_the_fence_is_briefly_down_is_kept() {
    shared(async |cluster| {
        for rollback in [false, true] {
            let backlogs = if rollback { load(cluster, &[ABOVE_BUDGET]).await? } else { armed(cluster).await? };
            let host = &backlogs.host;
            start(cluster, host, &[]).await?;
            if rollback {
                ends(cluster, host, RunStatus::Completed).await?;
                arm(cluster).await?;
                cluster.quorate(&["rollback", "--yes", "--detach"]).await?.exited(0)?;
            }
            let published = numbered("queue-0", "published", 7);
            in_mid_refill(cluster, async {
                set_limit(host, None).await?;
                host.publish("", &published).await?;
                set_limit(host, Some(0)).await
            })
            .await?;
            ends(cluster, host, if rollback { RunStatus::RollbackCompleted } else { RunStatus::Completed }).await?;
            ensure_same(&published, &others_beside(&backlogs).await?)?;
            backlogs.expect_topology().await?;
            cluster.restore().await?;
        }
        Ok(())
    });
}

#[test]
fn a_queue_that_is_deleted_or_replaced_in_mid_refill_is_rebuilt() {
    shared(async |cluster| {
        for (replacement, staging) in [(Some("classic"), "spool"), (Some("quorum"), "queue"), (None, "spool")] {
            let backlogs = armed(cluster).await?;
            let host = &backlogs.host;
            start(cluster, host, &["--staging", staging]).await?;
            in_mid_refill(cluster, async {
                delete_queue(host).await?;
                let Some(kind) = replacement else { return Ok(()) };
                let queue = json!({"durable": true, "arguments": {"x-queue-type": kind}});
                host.management.put(&["queues", &host.name, "queue-0"], queue).await
            })
            .await?;
            completes(cluster, &backlogs).await?;
            assert_eq!(repeats(&cluster.run_of(host).await?), 0);
        }
        Ok(())
    });
}

#[test]
fn a_queue_that_is_purged_in_mid_refill_is_filled_again() {
    shared(async |cluster| {
        for (queue_ttl, own_ttl) in [(true, false), (false, true), (false, false)] {
            arm(cluster).await?;
            let mut backlogs = Backlogs::prepare(cluster.vhost().await?, &[ABOVE_BUDGET]).await?;
            if own_ttl {
                let messages = std::mem::take(&mut backlogs.queues[0].messages);
                backlogs.queues[0].messages = expiring(messages, |_| 3_600_000);
            }
            backlogs.fill(&table([])).await?;
            backlogs.note_topology().await?;
            if queue_ttl {
                give_ttl(&backlogs.host).await?;
            }
            start(cluster, &backlogs.host, &ACCEPT_TTL).await?;
            in_mid_refill(cluster, purge(&backlogs.host)).await?;
            completes(cluster, &backlogs).await?;
        }
        Ok(())
    });
}

#[test]
fn a_binding_that_is_lost_after_the_swap_is_restored_before_reopening() {
    shared(async |cluster| {
        let backlogs = armed(cluster).await?;
        let host = &backlogs.host;
        start(cluster, host, &[]).await?;
        let binding = ["bindings", &host.name, "e", "inbox", "q", "queue-0", "queue-0"];
        in_mid_refill(cluster, host.management.delete(&binding)).await?;
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_queue_that_is_deleted_in_a_late_release_is_declared_again_and_filled() {
    shared(async |cluster| {
        let backlogs = armed(cluster).await?;
        start(cluster, &backlogs.host, &["--reopen", "early"]).await?;
        in_mid_refill(cluster, delete_queue(&backlogs.host)).await?;
        completes(cluster, &backlogs).await?;
        // Clients were in, and could have taken what was released before the deletion.
        assert!(repeats(&cluster.run_of(&backlogs.host).await?) > 0);
        Ok(())
    });
}

#[test]
fn a_deleted_virtual_host_ends_its_run_and_its_stage_is_kept_until_it_is_discarded() {
    shared(async |cluster| {
        let backlogs = armed(cluster).await?;
        let host = &backlogs.host;
        start(cluster, host, &["--staging", "spool"]).await?;
        in_mid_refill(cluster, host.management.delete(&["vhosts", &host.name])).await?;
        let (run, _) = ends(cluster, host, RunStatus::Failed).await?;
        assert!(run.error.contains("deleted") && run.verified.is_empty() && !run.fenced, "{run:?}");
        assert_eq!(run.kept_stages.iter().map(|stage| stage.messages).collect::<Vec<_>>(), [Some(500)]);

        let other = load(cluster, &[WITHIN_BUDGET]).await?;
        cluster.migrate(&other.host, &[]).await?.exited(0)?;
        other.expect("quorum").await?;
        assert_eq!(spool_copies(cluster), if without_agents() { 1 } else { 2 });

        cluster.quorate(&["resume", &run.id, "--discard-stages"]).await?.exited(4)?.says("discarded")?;
        cluster.spools_removed().await
    });
}

/// Only a queue that was browsed still has the messages.
#[test]
fn with_agents_a_queue_whose_temporary_queue_is_deleted_before_the_swap_stays_as_it_was() {
    shared(async |cluster| {
        const HOLD: &str = "coordinator.drain.after";
        cluster.relaunch(&hold_at(HOLD), &Launch::new()).await?;
        let backlogs = load(cluster, &[WITHIN_BUDGET]).await?;
        let host = &backlogs.host;
        start(cluster, host, &["--staging", "queue"]).await?;
        meanwhile(&cluster.coordinator, HOLD, async {
            let temporary = host.queues().await?.into_keys().find(|name| name.starts_with("tmp_"));
            host.management.delete(&["queues", &host.name, &temporary.unwrap_or_default()]).await
        })
        .await?;
        fails_whole(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_long_refill_notices_a_change_from_outside_before_it_ends() {
    shared(async |cluster| {
        // Were it not noticed on the way, the agent would die at the refill's end.
        let agents = Launch::new().env("FAILPOINTS", format!("{CHUNK}=sleep(700);agent.refill.end=return"));
        let backlogs = begin(cluster, &small_budget(), &agents, &[ABOVE_BUDGET], &[]).await?;
        let host = &backlogs.host;
        cluster.agents[0].reached(CHUNK, 1).await?;
        set_limit(host, None).await?;
        eventually("the fence", async || host.is_fenced().await?.then_some(()).context("it is down")).await?;
        cluster.agents[0].kill();
        completes_but_for_repeats(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn dead_letters_do_not_pass_for_messages_that_a_drain_has_taken() {
    shared(async |cluster| {
        let agents = Launch::new().failpoint("agent.drain.acknowledged", "return");
        cluster.relaunch(&small_budget(), &agents).await?;
        let backlogs = load(cluster, &[ABOVE_BUDGET]).await?;
        let host = &backlogs.host;
        let letters = start_feeding(host).await?;
        start(cluster, host, &[]).await?;
        cluster.agents[0].exited().await?;
        // They make the queue deeper than it was, although its head is only in the stage.
        bind_to_the_feed(host).await?;
        await_feeder(host, Some(1)).await?;
        if without_agents() {
            cluster.broker_cli().run(&["interrupt"]).await?.exited(4)?;
            let (run, _) = ends(cluster, host, RunStatus::Interrupted).await?;
            let damage = backlogs.damage().await?;
            let most = letters.len() + repeats(&run) as usize;
            ensure!(damage.lost == 0 && damage.duplicated <= most, "{damage:?} after {run:?}");
            return Ok(());
        }
        cluster.quorate(&["interrupt"]).await?.exited(0)?;
        ends(cluster, host, RunStatus::Interrupted).await?;
        expect_backlog_and_letters(&backlogs, letters).await
    });
}
