//! A run carries on by itself, whichever process dies at whichever moment.

use anyhow::{Context, Result, ensure};
use quorate_core::model::RunRules;
use quorate_engine::failpoints::{AGENT, COORDINATOR};
use quorate_tests::{Cluster, Launch, Process, without_agents};

use crate::runner::shared;
use crate::support::STAGES;
use crate::support::faults::{
    BOTH_ON_EVERY_NODE, ONE_OF_EACH, agent_at, begin, completes, crash_at, slow_at, small_budget, stalled,
};

async fn crash_at_each(cluster: &mut Cluster, failpoints: &[&str], staging: &str) -> Result<()> {
    for failpoint in failpoints {
        eprintln!("{failpoint} with --staging {staging}");
        let (coordinator, agents) = match failpoint.starts_with("coordinator.") {
            true => (crash_at(small_budget(), failpoint), Launch::new()),
            false => (small_budget(), crash_at(Launch::new(), failpoint)),
        };
        let backlogs = begin(cluster, &coordinator, &agents, &ONE_OF_EACH, &["--staging", staging]).await?;
        let restarts = completes(cluster, &backlogs).await.with_context(|| format!("after a crash at {failpoint}"))?;
        ensure!(restarts > 0, "nothing crashed at {failpoint}");
        backlogs.host.delete().await?;
    }
    Ok(())
}

fn every_agent_failpoint() -> Vec<&'static str> {
    let mut failpoints = [&AGENT[..], &["agent.drain.acknowledged"]].concat();
    // Only the probe has this one.
    failpoints.retain(|&failpoint| !without_agents() || failpoint != "agent.channel.opening");
    failpoints
}

#[test]
fn the_coordinator_at_every_failpoint() {
    shared(async |cluster| crash_at_each(cluster, &COORDINATOR, "spool").await);
}

#[test]
fn the_agents_at_every_failpoint() {
    shared(async |cluster| crash_at_each(cluster, &every_agent_failpoint(), "spool").await);
}

#[test]
#[ignore = "slow"]
fn each_at_every_failpoint_with_temporary_queues() {
    let failpoints = [&COORDINATOR[..], &every_agent_failpoint()].concat();
    shared(async |cluster| crash_at_each(cluster, &failpoints, "queue").await);
}

#[test]
fn the_coordinator_and_every_agent_at_once() {
    shared(async |cluster| {
        for staging in STAGES {
            for (failpoint, times) in [("agent.drain.chunk", 6), ("agent.swap.deleted", 1), ("agent.refill.chunk", 6)] {
                eprintln!("{failpoint} with --staging {staging}");
                let (agents, options) = (slow_at(Launch::new(), failpoint, 300), ["--staging", staging]);
                let backlogs = begin(cluster, &small_budget(), &agents, &BOTH_ON_EVERY_NODE, &options).await?;
                agent_at(cluster, failpoint, times).await?;
                cluster.quorate_processes().for_each(Process::kill);
                assert!(backlogs.host.is_fenced().await?, "the run was over before the kill");
                completes(cluster, &backlogs).await?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_broker_node_in_mid_copy() {
    shared(async |cluster| {
        // The first node also serves the coordinator's management API.
        for (failpoint, staging, node) in [
            ("agent.drain.chunk", "spool", 1),
            ("agent.refill.chunk", "spool", 0),
            ("agent.drain.chunk", "queue", 0),
            ("agent.refill.chunk", "queue", 2),
        ] {
            eprintln!("node {node} at {failpoint} with --staging {staging}");
            let (agents, options) = (slow_at(Launch::new(), failpoint, 300), ["--staging", staging]);
            let backlogs = begin(cluster, &small_budget(), &agents, &BOTH_ON_EVERY_NODE, &options).await?;
            cluster.agents[node].reached(failpoint, 4).await?;
            cluster.nodes[node].process.kill();

            let waiting = cluster.run_when(&backlogs.host, "wait", |run| !run.waiting_for.is_empty()).await?;
            assert!(!waiting.has_stopped(), "{waiting:?}");
            cluster.restore_brokers().await?;
            assert_eq!(completes(cluster, &backlogs).await?, 0, "no process of Quorate's stops with its broker");
            backlogs.host.delete().await?;
        }
        Ok(())
    });
}

#[test]
fn with_agents_a_run_says_which_agent_it_waits_for_and_status_follows_it_across_restarts() {
    shared(async |cluster| {
        let agents = crash_at(Launch::new(), "agent.drain.acknowledged");
        let backlogs = begin(cluster, &small_budget(), &agents, &ONE_OF_EACH, &[]).await?;
        let cli = cluster.cli();
        let (followed, _) = tokio::try_join!(cli.run(&["status", "--wait"]), async {
            cluster.agents[1].exited().await?;
            let reason = stalled(cluster, &backlogs.host).await?;
            assert!(reason.contains(&cluster.nodes[1].name), "it waits for {reason:?}");
            cluster.quorate(&["status"]).await?.says(&cluster.nodes[1].name)?;
            cluster.coordinator.kill();
            completes(cluster, &backlogs).await
        })?;
        followed.exited(0).map(drop)
    });
}

#[test]
fn with_agents_sigterm_stops_each_process_cleanly_and_the_run_goes_on() {
    shared(async |cluster| {
        for failpoint in ["agent.drain.chunk", "agent.refill.chunk"] {
            let agents = slow_at(Launch::new(), failpoint, 400);
            let backlogs = begin(cluster, &small_budget(), &agents, &BOTH_ON_EVERY_NODE, &[]).await?;
            cluster.agents[1].reached(failpoint, 3).await?;
            let (agent, coordinator) =
                tokio::try_join!(cluster.agents[1].terminate(), cluster.coordinator.terminate())?;
            assert!(agent.success() && coordinator.success(), "the agent gave {agent}, the coordinator {coordinator}");
            assert_eq!(completes(cluster, &backlogs).await?, 2);
        }
        Ok(())
    });
}
