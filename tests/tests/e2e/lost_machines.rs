//! Runs that outlive a disk, a machine or a link.

use std::time::Duration;

use anyhow::Result;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Cluster, Launch, Shape, backlog, eventually};

use crate::runner::{disposable, shared};
use crate::support::faults::{
    ABOVE_BUDGET, BOTH_ON_EVERY_NODE, EMPTY, ONE_OF_EACH, WITHIN_BUDGET, an_agent_crashes, arm_one, begin, completes,
    crash_at, ends, load, slow_at, small_budget, stalled, start,
};
use crate::support::proxy::{Link, Proxy};

async fn lose_the_last_node(cluster: &mut Cluster, failpoint: &str, size: (usize, usize)) -> Result<()> {
    arm_one(cluster, &small_budget(), 2, &crash_at(Launch::new(), failpoint)).await?;
    let mut backlogs = load(cluster, &[WITHIN_BUDGET, ABOVE_BUDGET, size]).await?;
    start(cluster, &backlogs.host, &[]).await?;
    cluster.agents[2].exited().await?;
    let (mut node, mut agent) = (cluster.nodes.remove(2), cluster.agents.remove(2));
    node.process.destroy()?;
    agent.destroy()?;
    backlogs.host.ports.truncate(2);

    stalled(cluster, &backlogs.host).await?;
    cluster.quorate(&["resume", "--without-node", &node.name]).await?.exited(0)?;
    completes(cluster, &backlogs).await.map(drop)
}

#[test]
fn a_node_lost_after_the_swap_is_replaced_by_the_other_spool_copy() {
    disposable(Shape::default(), async |cluster| lose_the_last_node(cluster, "agent.swap.bound", WITHIN_BUDGET).await);
}

#[test]
fn a_node_lost_in_mid_refill_is_replaced_by_the_other_spool_copy() {
    disposable(Shape::default(), async |cluster| lose_the_last_node(cluster, "agent.refill.chunk", ABOVE_BUDGET).await);
}

#[test]
fn a_new_coordinator_adopts_the_run_from_the_agents() {
    shared(async |cluster| {
        for (failpoint, sizes) in [
            ("agent.drain.chunk", &ONE_OF_EACH),
            ("agent.refill.chunk", &ONE_OF_EACH),
            ("agent.swap.deleted", &[EMPTY; 3]),
        ] {
            eprintln!("{failpoint}");
            let backlogs = begin(cluster, &small_budget(), &crash_at(Launch::new(), failpoint), sizes, &[]).await?;
            an_agent_crashes(cluster).await?;
            let id = cluster.run_of(&backlogs.host).await?.id;
            cluster.coordinator.destroy()?;

            completes(cluster, &backlogs).await?;
            let run = cluster.run_of(&backlogs.host).await?;
            assert!(run.id == id && run.actions.iter().any(|action| action.verb == "adopt"), "{run:?}");
        }
        Ok(())
    });
}

#[test]
fn a_new_coordinator_replays_nothing_once_clients_were_let_back_in() {
    shared(async |cluster| {
        let coordinator = crash_at(small_budget(), "coordinator.reopened");
        let mut backlogs = begin(cluster, &coordinator, &Launch::new(), &ONE_OF_EACH, &[]).await?;
        cluster.coordinator.exited().await?;
        for queue in &mut backlogs.queues {
            backlogs.host.expect(&queue.queue, "quorum", &queue.messages).await?;
            queue.messages = backlog(&queue.queue, 7, 64);
            backlogs.host.publish("", &queue.messages).await?;
        }
        let client = backlogs.host.connect().await?;

        cluster.coordinator.destroy()?;
        completes(cluster, &backlogs).await?;
        assert!(client.is_connected(), "the host was fenced again");
        Ok(())
    });
}

#[test]
fn of_two_coordinators_that_start_a_run_one_is_refused() {
    shared(async |cluster| {
        cluster.relaunch(&small_budget(), &slow_at(Launch::new(), "agent.refill.chunk", 300)).await?;
        let (mut rival, rival_cli) = cluster.another_coordinator()?;
        rival.restart(&small_budget())?;
        eventually("the rival", async || rival_cli.run(&["nodes"]).await?.exited(0)).await?;
        let backlogs = load(cluster, &ONE_OF_EACH).await?;

        let (cli, migrate) = (cluster.cli(), ["migrate", "--vhost", &backlogs.host.name, "--yes"]);
        let (first, second) = tokio::try_join!(cli.run(&migrate), rival_cli.run(&migrate))?;
        assert!((first.code == Some(0)) != (second.code == Some(0)), "exactly one should succeed:\n{first}\n{second}");
        backlogs.expect("quorum").await?;

        // A live coordinator keeps its run for longer than a lease lasts.
        let (backlogs, other) = (load(cluster, &ONE_OF_EACH).await?, load(cluster, &[WITHIN_BUDGET]).await?);
        start(cluster, &backlogs.host, &[]).await?;
        cluster.run_when(&backlogs.host, "fence its host", |run| run.fenced).await?;
        let refused = rival_cli.run(&["migrate", "--vhost", &other.host.name, "--yes"]).await?;
        assert!(matches!(refused.code, Some(1 | 3)), "{refused}");
        let (run, _) = ends(cluster, &backlogs.host, RunStatus::Completed).await?;
        assert!(run.actions.iter().all(|action| action.verb != "adopt"), "{run:?}");
        other.expect("classic").await?;
        backlogs.expect("quorum").await
    });
}

/// Breaks a link for two seconds, and fails if the coordinator hammers it meanwhile.
async fn break_for_a_while(proxy: &Proxy, link: Link) {
    proxy.set(link);
    tokio::time::sleep(Duration::from_secs(2)).await;
    let attempts = proxy.set(Link::Working);
    assert!(attempts < 100, "{attempts} connections in two seconds");
}

#[test]
fn a_cut_link_to_an_agent_is_retried_and_no_step_runs_twice_at_once() {
    shared(async |cluster| {
        let proxy = Proxy::to(cluster.agent_ports[1]).await?;
        let direct = |index: usize| format!("http://127.0.0.1:{}", cluster.agent_ports[index]);
        let coordinator =
            small_budget().flag("--agent", direct(0)).flag("--agent", &proxy.url).flag("--agent", direct(2));
        for failpoint in ["agent.drain.chunk", "agent.refill.chunk"] {
            let agents = slow_at(Launch::new(), failpoint, 300);
            let backlogs = begin(cluster, &coordinator, &agents, &BOTH_ON_EVERY_NODE, &[]).await?;
            // First only a blip, so that the retry arrives while the step that it repeats is still running.
            cluster.agents[1].reached(failpoint, 2).await?;
            proxy.set(Link::Working);
            cluster.agents[1].reached(failpoint, 5).await?;
            break_for_a_while(&proxy, Link::Cut).await;
            assert_eq!(completes(cluster, &backlogs).await?, 0);
        }
        Ok(())
    });
}

#[test]
fn errors_of_the_management_api_are_retried() {
    shared(async |cluster| {
        let proxy = Proxy::to(cluster.nodes[0].ports.management).await?;
        for failpoint in ["coordinator.prepared", "coordinator.verified"] {
            let coordinator = slow_at(small_budget().flag("--management-url", &proxy.url), failpoint, 500);
            let backlogs = begin(cluster, &coordinator, &Launch::new(), &ONE_OF_EACH, &[]).await?;
            cluster.coordinator.reached(failpoint, 1).await?;
            break_for_a_while(&proxy, Link::Failing).await;
            assert_eq!(completes(cluster, &backlogs).await?, 0);
        }
        Ok(())
    });
}
