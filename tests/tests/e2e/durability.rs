//! Nothing is given up before it is durable elsewhere. A `kill -9` cannot show this: it loses no page of a file, and
//! no message that the broker has already read.

use std::time::Duration;

use anyhow::{Context, Result};
use quorate_proto::v1::RunStatus;
use quorate_tests::{Cluster, Launch, Vhost, table, without_agents};

use crate::runner::shared;
use crate::support::faults::{
    ACCEPT_TTL, WITHIN_BUDGET, begin, completes, ends, give_ttl, hold_at, load, meanwhile, small_budget, start,
    with_leader,
};
use crate::support::spool_copies;
use crate::support::traffic::{expiring, numbered};

/// Lets the first agent go on from `failpoint` against a quorum queue that confirms nothing, for ample time to finish
/// if it did not wait.
async fn withhold_confirms(cluster: &Cluster, host: &Vhost, failpoint: &str) -> Result<String> {
    let queue = meanwhile(&cluster.agents[0], failpoint, async {
        let (queue, _) =
            host.queues().await?.into_iter().find(|(_, queue)| queue["type"] == "quorum").context("no queue")?;
        with_leader(cluster, host, &queue, "ok = sys:suspend(Leader)").await.map(|()| queue)
    });
    let queue = queue.await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    Ok(queue)
}

#[test]
fn the_source_stays_until_the_temporary_queue_has_confirmed() {
    shared(async |cluster| {
        let (agents, options) = (hold_at("agent.drain.chunk"), ["--staging", "queue"]);
        let backlogs = begin(cluster, &Launch::new(), &agents, &[WITHIN_BUDGET], &options).await?;
        let temporary = withhold_confirms(cluster, &backlogs.host, "agent.drain.chunk").await?;
        let source = backlogs.host.queue("queue-0").await?;
        // Without agents it is consumed, and the first few messages have been confirmed.
        let least = if without_agents() { WITHIN_BUDGET.0 * 3 / 4 } else { WITHIN_BUDGET.0 };
        assert!(source["type"] == "classic" && source["messages"].as_u64() >= Some(least as u64), "{source}");

        with_leader(cluster, &backlogs.host, &temporary, "sys:resume(Leader)").await?;
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn the_spools_stay_until_the_new_queue_has_confirmed() {
    shared(async |cluster| {
        // With a TTL on the queue its depth proves nothing, and the confirms are all that there is.
        for ttl in [false, true] {
            for process in &mut cluster.agents {
                process.kill();
            }
            cluster.relaunch(&small_budget(), &hold_at("agent.refill.chunk")).await?;
            let backlogs = load(cluster, &[WITHIN_BUDGET]).await?;
            if ttl {
                give_ttl(&backlogs.host).await?;
            }
            start(cluster, &backlogs.host, &[&ACCEPT_TTL[..], &["--staging", "spool"]].concat()).await?;
            let queue = withhold_confirms(cluster, &backlogs.host, "agent.refill.chunk").await?;
            assert_eq!(spool_copies(cluster), if without_agents() { 1 } else { 2 });
            assert!(backlogs.host.is_fenced().await?);

            with_leader(cluster, &backlogs.host, &queue, "sys:resume(Leader)").await?;
            completes(cluster, &backlogs).await?;
        }
        Ok(())
    });
}

#[test]
fn a_busy_queue_applies_the_last_acknowledgement_before_the_drain_ends() {
    shared(async |cluster| {
        // A TTL makes the drain consume, and so few messages make it sync once, after its consumer is cancelled.
        cluster.relaunch(&Launch::new(), &hold_at("agent.drain.synced")).await?;
        let host = cluster.vhost().await?;
        let messages = expiring(numbered("orders", "lasting", 20), |_| 3_600_000);
        host.declare("orders", table([])).await?;
        host.publish("", &messages).await?;
        start(cluster, &host, &[]).await?;
        let stall = "ok = sys:suspend(Leader), timer:apply_after(3000, sys, resume, [Leader])";
        meanwhile(&cluster.agents[0], "agent.drain.synced", with_leader(cluster, &host, "orders", stall)).await?;

        ends(cluster, &host, RunStatus::Completed).await?;
        host.expect("orders", "quorum", &messages).await
    });
}

#[cfg(target_os = "linux")]
#[test]
fn with_agents_both_spool_copies_are_synced_before_each_acknowledgement_and_before_the_deletion() {
    use crate::support::faults::ABOVE_BUDGET;
    use crate::support::trace::{Release, Trace};

    shared(async |cluster| {
        for (count, size) in [WITHIN_BUDGET, ABOVE_BUDGET] {
            let trace = Trace::new(cluster)?;
            cluster.coordinator.ensure_running(&small_budget())?;
            for (index, agent) in cluster.agents.iter_mut().enumerate() {
                // The peer's disk is the slow one, so that not waiting for it shows.
                agent.restart(&trace.launch(if index == 0 { 1 } else { 100 })?)?;
            }
            cluster.ready().await?;
            let backlogs = load(cluster, &[(count, size)]).await?;
            start(cluster, &backlogs.host, &[]).await?;
            completes(cluster, &backlogs).await?;

            let calls = trace.read()?;
            for &(at, release) in &calls.releases {
                let messages = match release {
                    Release::Acknowledged(messages) => messages,
                    Release::Deleted => count,
                };
                let synced = calls.synced_bytes(at);
                let copies = synced.iter().filter(|&&bytes| bytes > messages * size).count();
                assert_eq!(copies, 2, "{release:?} when the spools had {synced:?} synced bytes");
            }
            let (deleted, acknowledged): (Vec<&_>, Vec<_>) =
                calls.releases.iter().partition(|(_, release)| matches!(release, Release::Deleted));
            assert_eq!((deleted.len(), acknowledged.is_empty()), (1, count == WITHIN_BUDGET.0), "{:?}", calls.releases);
        }
        Ok(())
    });
}

#[test]
fn a_queue_that_is_led_elsewhere_by_now_applies_the_last_acknowledgement_too() {
    shared(async |cluster| {
        cluster.relaunch(&hold_at("coordinator.planned"), &hold_at("agent.drain.synced")).await?;
        let host = cluster.vhost().await?;
        let messages = host.load("orders", 20, 64).await?;
        host.synchronised().await?;
        start(cluster, &host, &[]).await?;
        let other = &cluster.nodes[1];
        let fail_over =
            format!("{{migrated, _}} = rabbit_mirror_queue_misc:transfer_leadership(Queue, '{}')", other.name);
        meanwhile(&cluster.coordinator, "coordinator.planned", with_leader(cluster, &host, "orders", &fail_over))
            .await?;
        // Acknowledgements from another node pass through these processes.
        let stall = "[begin ok = sys:suspend(Pid), timer:apply_after(3000, sys, resume, [Pid]) end
                      || {_, Pid, _, _} <- supervisor:which_children(delegate_sup)].";
        meanwhile(&cluster.agents[0], "agent.drain.synced", other.eval(stall)).await?;

        ends(cluster, &host, RunStatus::Completed).await?;
        host.expect("orders", "quorum", &messages).await
    });
}
