//! Every broker dying at once, and partitions: both lose what the broker had said was done.

use std::time::Duration;

use anyhow::Result;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Cluster, Launch, Shape, without_agents};

use crate::runner::{disposable, shared};
use crate::support::faults::{
    EMPTY, WITHIN_BUDGET, agent_at, an_agent_crashes, begin, completes, crash_at, load, slow_at, small_budget,
};

const SMALL: (usize, usize) = (20, 64);
const QUEUES: [(usize, usize); 9] = [SMALL, SMALL, SMALL, WITHIN_BUDGET, SMALL, SMALL, EMPTY, EMPTY, EMPTY];

async fn cut_power(cluster: &mut Cluster) -> Result<()> {
    // Pausing them first keeps any from seeing another die.
    cluster.nodes.iter().try_for_each(|node| node.process.pause())?;
    cluster.nodes.iter_mut().for_each(|node| node.process.kill());
    cluster.restore_brokers().await
}

#[test]
fn every_broker_dies_as_the_run_completes() {
    shared(async |cluster| {
        // So short a run ends well within the half second after which the broker saves its new members by itself.
        let backlogs = load(cluster, &[SMALL, EMPTY]).await?;
        cluster.migrate(&backlogs.host, &[]).await?.exited(0)?;
        cut_power(cluster).await?;
        backlogs.expect("quorum").await
    });
}

#[test]
fn every_broker_dies_just_after_a_swap() {
    shared(async |cluster| {
        for staging in crate::support::STAGES {
            let agents = crash_at(Launch::new(), "agent.swap.bound");
            let backlogs = begin(cluster, &small_budget(), &agents, &QUEUES, &["--staging", staging]).await?;
            an_agent_crashes(cluster).await?;
            cut_power(cluster).await?;
            completes(cluster, &backlogs).await?;
            backlogs.host.delete().await?;
        }
        Ok(())
    });
}

#[test]
fn a_partition_during_the_swaps_loses_no_binding() {
    disposable(Shape { configuration: "net_ticktime = 4".into(), ..Shape::default() }, async |cluster| {
        let agents = slow_at(Launch::new(), "agent.swap.declared", 500);
        let backlogs = begin(cluster, &small_budget(), &agents, &QUEUES, &[]).await?;
        agent_at(cluster, "agent.swap.declared", 1).await?;
        cluster.nodes[2].process.pause()?;
        cluster.nodes[0].process.logged("rabbit on node 'rabbit-2@localhost' down").await?;
        cluster.nodes[2].process.unpause()?;
        // Time for both sides to go on with their swaps.
        tokio::time::sleep(Duration::from_secs(4)).await;
        cluster.heal_partition(2).await?;
        // The management API shows a partition seconds late, by when a queue may have been put back.
        if without_agents() && cluster.supervise(&backlogs.host).await?.0.status() == RunStatus::Failed {
            cluster.quorate(&["resume"]).await?.exited(0)?;
        }
        completes(cluster, &backlogs).await.map(drop)
    });
}
