//! Kills and partitions, and bringing back what they took down.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quorate_proto::v1::Phase;
use quorate_tests::{Cluster, Process, eventually};
use tokio::time::sleep;

use crate::operator::Act;
use crate::trial::NODES;

/// How long the majority works without the paused node, and then how long both sides work apart.
const APART: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillCoordinator,
    KillAgent(usize),
    /// The coordinator and every agent.
    KillQuorate,
    KillBrokers {
        first: usize,
        count: usize,
    },
    Partition {
        node: usize,
        pause_minority: bool,
    },
    /// An act on the queue with this index, or on the whole virtual host.
    Operator(Act, usize),
}

/// A time in which the cluster was not whole.
pub struct Outage {
    pub time: Range<Instant>,
    /// The nodes on the losing sides of a partition.
    pub losers: BTreeSet<usize>,
    /// Where the run was when it began.
    pub phase: Phase,
}

/// Readies the brokers for a fault of theirs. They save what was loaded, since its loss would not be Quorate's doing.
pub async fn prepare(cluster: &Cluster, fault: Fault) -> Result<()> {
    let handling = match fault {
        Fault::Partition { pause_minority: true, .. } => "pause_minority",
        Fault::Partition { .. } | Fault::KillBrokers { .. } => "ignore",
        _ => return Ok(()),
    };
    // A node reads the setting when another goes down, so it needs no restart.
    let expression = format!(
        "#{{names := #{{directory_rev := Names}}}} = ra_system:fetch(quorum_queues),
         Calls = [{{mnesia, sync_log, []}}, {{dets, sync, [Names]}},
                  {{application, set_env, [rabbit, cluster_partition_handling, {handling}]}}],
         [ok = rpc:call(Node, M, F, A) || Node <- rabbit_nodes:list_members(), {{M, F, A}} <- Calls]."
    );
    cluster.nodes[0].eval(&expression).await.map(drop)
}

/// Kills the processes, and starts them again.
pub fn kill<'a>(processes: impl IntoIterator<Item = &'a mut Process>) -> Result<()> {
    let mut processes: Vec<_> = processes.into_iter().collect();
    // A kill takes a moment, in which the next victim would otherwise react to it.
    processes.iter().try_for_each(|process| process.pause())?;
    processes.iter_mut().for_each(|process| process.kill());
    processes.into_iter().try_for_each(|process| process.revive().map(drop))
}

pub async fn kill_brokers(cluster: &mut Cluster, first: usize, count: usize, phase: Phase) -> Result<Outage> {
    let began = Instant::now();
    let victims = cluster.nodes.iter_mut().enumerate().filter(|(index, _)| (index + NODES - first) % NODES < count);
    kill(victims.map(|(_, node)| &mut node.process))?;
    cluster.restore_brokers().await?;
    Ok(Outage { time: began..Instant::now(), losers: BTreeSet::new(), phase })
}

/// Pauses a node until the others have given it up, lets it run apart from them, and heals the cluster.
pub async fn partition(cluster: &mut Cluster, node: usize, phase: Phase) -> Result<Outage> {
    let began = Instant::now();
    cluster.nodes[node].process.pause()?;
    let (paused, witness) = (&cluster.nodes[node], &cluster.nodes[(node + 1) % NODES]);
    eventually("the others to give up the paused node", async || {
        let members = witness.management.list(&["nodes"]).await?;
        ensure!(members.iter().any(|it| it["name"] == *paused.name && it["running"] == false), "they have not");
        Ok(())
    })
    .await?;
    sleep(APART).await;
    paused.process.unpause()?;
    sleep(APART).await;
    let losers = cluster.heal_partition(node).await?;
    Ok(Outage { time: began..Instant::now(), losers, phase })
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::KillCoordinator => "kill the coordinator",
            Self::KillAgent(_) => "kill an agent",
            Self::KillQuorate => "kill the coordinator and the agents",
            Self::KillBrokers { count: 1, .. } => "kill one broker",
            Self::KillBrokers { count: 2, .. } => "kill two brokers",
            Self::KillBrokers { .. } => "kill all brokers",
            Self::Partition { pause_minority: false, .. } => "partition",
            Self::Partition { pause_minority: true, .. } => "partition with pause_minority",
            Self::Operator(Act::Bind, _) => "operator binds",
            Self::Operator(Act::BindToDeadLetters, _) => "operator binds to dead letters",
            Self::Operator(Act::Purge, _) => "operator purges",
            Self::Operator(Act::Delete, _) => "operator deletes",
            Self::Operator(Act::Redeclare, _) => "operator deletes and redeclares",
            Self::Operator(Act::Import, _) => "operator imports definitions",
            Self::Operator(Act::ClearLimit, _) => "operator clears the limit",
        })
    }
}
