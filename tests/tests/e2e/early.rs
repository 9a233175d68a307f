//! `--reopen early`: backlogs are drained before the fence and refilled after it.

use anyhow::{Result, ensure};
use lapin::options::BasicAckOptions;
use lapin::types::AMQPValue;
use quorate_proto::v1::{Phase, RunStatus};
use quorate_tests::{Backlogs, Busy, Cluster, Damage, Launch, Message, backlog, table, without_agents};
use serde_json::json;

use crate::runner::shared;
use crate::support::STAGES;
use crate::support::faults::{
    ABOVE_BUDGET, ONE_OF_EACH, agent_at, begin, completes, completes_but_for_repeats, crash_at, ends, load, slow_at,
    small_budget, start,
};

const EARLY: [&str; 2] = ["--reopen", "early"];

#[test]
fn busy_applications_lose_nothing_and_are_back_before_the_backlog_is() {
    shared(async |cluster| {
        cluster.relaunch(&small_budget(), &slow_at(Launch::new(), "agent.refill.chunk", 200)).await?;
        let mut backlogs = load(cluster, &ONE_OF_EACH).await?;
        let mut busy = [Busy::declare(&backlogs.host, 1).await?];
        backlogs.note_topology().await?;

        let run = async {
            cluster.migrate(&backlogs.host, &[&EARLY[..], &["--detach"]].concat()).await?.exited(0)?;
            cluster.run_when(&backlogs.host, "reopen", |run| run.phase() == Phase::Refilling).await?;
            let depth = backlogs.host.connect().await?.depth("queue-1").await?;
            ensure!((depth as usize) < ABOVE_BUDGET.0, "the backlog was refilled before clients were let in");
            cluster.quorate(&["status", "--wait"]).await?.exited(0)
        };
        Busy::during(&mut busy, &backlogs.host, run).await?;

        busy[0].expect_all_delivered(&backlogs.host).await?;
        assert_eq!(backlogs.count("quorum").await?, 4);
        backlogs.expect_whole().await
    });
}

/// Starts a run whose early drain is slow, and waits until it has taken messages out of the queue.
async fn in_mid_drain(cluster: &mut Cluster) -> Result<Backlogs> {
    let agents = slow_at(Launch::new(), "agent.drain.acknowledged", 100);
    let backlogs = begin(cluster, &small_budget(), &agents, &[ABOVE_BUDGET], &EARLY).await?;
    agent_at(cluster, "agent.drain.acknowledged", 2).await?;
    ensure!(!backlogs.host.is_fenced().await?, "the host is fenced during the early drain");
    Ok(backlogs)
}

#[test]
fn a_limit_that_is_set_during_the_early_drain_stays() {
    shared(async |cluster| {
        let mut backlogs = in_mid_drain(cluster).await?;
        cluster.coordinator.pause()?;
        let host = &backlogs.host;
        host.management.put(&["vhost-limits", &host.name, "max-connections"], json!({"value": 77})).await?;
        backlogs.note_topology().await?;
        cluster.coordinator.unpause()?;
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn what_clients_publish_and_take_during_the_early_drain_is_accounted_for() {
    shared(async |cluster| {
        let backlogs = in_mid_drain(cluster).await?;
        let client = backlogs.host.connect().await?;
        let newer = backlog("queue-0", 20, 64);
        client.publish("", &newer).await?;
        let taken = client.next("queue-0").await?;
        taken.ack(BasicAckOptions::default()).await?;
        client.close().await?;

        ends(cluster, &backlogs.host, RunStatus::Completed).await?;
        let mut expected = [&backlogs.queues[0].messages[..], &newer].concat();
        let taken = Message::from(taken);
        expected.remove(expected.iter().position(|message| *message == taken).expect("a published message"));
        backlogs.host.expect("queue-0", "quorum", &expected).await
    });
}

#[test]
fn a_run_interrupted_before_the_fence_puts_the_backlog_back() {
    shared(async |cluster| {
        let backlogs = in_mid_drain(cluster).await?;
        let client = backlogs.host.connect().await?;
        cluster.quorate(&["interrupt", "--wait"]).await?;

        ends(cluster, &backlogs.host, RunStatus::Interrupted).await?;
        assert!(client.is_connected());
        backlogs.expect("classic").await?;
        cluster.spools_removed().await
    });
}

#[test]
fn a_run_blocked_behind_the_fence_puts_the_backlog_back() {
    shared(async |cluster| {
        let backlogs = in_mid_drain(cluster).await?;
        let limit = serde_json::json!({"max-length": 1});
        backlogs.host.policy("limit", "^queue-", "quorum_queues", 1, limit).await?;

        let (run, _) = ends(cluster, &backlogs.host, RunStatus::Failed).await?;
        assert!(!run.blockers.is_empty(), "{run:?}");
        backlogs.expect("classic").await
    });
}

#[test]
fn queues_that_must_not_be_overtaken_are_refilled_before_reopening() {
    shared(async |cluster| {
        cluster.relaunch(&small_budget(), &slow_at(Launch::new(), "agent.refill.chunk", 300)).await?;
        let host = cluster.vhost().await?;
        host.declare("single", table([("x-single-active-consumer", AMQPValue::Boolean(true))])).await?;
        host.declare("limited", table([("x-max-length", AMQPValue::LongInt(1000))])).await?;
        let backlogs = ["single", "limited"].map(|queue| backlog(queue, 200, 4096));
        host.publish("", &backlogs.concat()).await?;
        host.load("plain", ABOVE_BUDGET.0, ABOVE_BUDGET.1).await?;

        start(cluster, &host, &EARLY).await?;
        cluster.run_when(&host, "reopen", |run| run.phase() == Phase::Refilling).await?;
        let client = host.connect().await?;
        assert_eq!((client.depth("single").await?, client.depth("limited").await?), (200, 200));
        ends(cluster, &host, RunStatus::Completed).await.map(drop)
    });
}

#[test]
fn a_crash_of_quorate_loses_and_repeats_nothing() {
    let failpoints = [
        "agent.drain.chunk",
        "agent.drain.acknowledged",
        "coordinator.drain.after",
        "coordinator.fenced",
        "agent.swap.deleted",
        "coordinator.reopened",
        "agent.refill.chunk",
        "agent.release.end",
    ];
    shared(async |cluster| {
        for (failpoint, staging) in failpoints.into_iter().zip(STAGES.into_iter().cycle()) {
            eprintln!("{failpoint} with --staging {staging}");
            let (coordinator, agents) = (crash_at(small_budget(), failpoint), crash_at(Launch::new(), failpoint));
            let options = [&EARLY[..], &["--staging", staging]].concat();
            let backlogs = begin(cluster, &coordinator, &agents, &[ABOVE_BUDGET], &options).await?;
            assert!(completes_but_for_repeats(cluster, &backlogs).await? > 0, "nothing reached {failpoint}");
        }
        Ok(())
    });
}

#[test]
fn what_a_broker_crash_in_the_late_refill_may_repeat_is_reported_even_after_another_crash() {
    shared(async |cluster| {
        let agents = slow_at(Launch::new(), "agent.refill.chunk", 300);
        let backlogs = begin(cluster, &small_budget(), &agents, &[ABOVE_BUDGET], &EARLY).await?;
        let node = agent_at(cluster, "agent.refill.chunk", 4).await?;
        cluster.nodes[node].process.kill();
        cluster.restore_brokers().await?;
        // The next try has an exact count again, which must not hide what the first may have repeated.
        let chunks = cluster.agents[node].times_at("agent.refill.chunk");
        cluster.agents[node].reached("agent.refill.chunk", chunks + 2).await?;
        cluster.agents[node].kill();

        let (run, _) = ends(cluster, &backlogs.host, RunStatus::Completed).await?;
        let Damage { lost, duplicated, .. } = backlogs.damage().await?;
        let reported = run.counts.unwrap_or_default().possibly_repeated_messages;
        assert!(lost == 0 && duplicated as u64 <= reported, "{lost} lost, {duplicated} repeated, {reported} reported");
        // Without agents the second crash loses the count too.
        let most = if without_agents() { 2 } else { 1 } * ABOVE_BUDGET.0 as u64;
        assert!((1..most).contains(&reported), "{reported} were reported");
        backlogs.expect_topology().await
    });
}
