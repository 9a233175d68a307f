//! The command lives on while it loses the broker.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_tests::{Cluster, Launch, Process};
use tokio::time::sleep;

use super::scene::{self, Scene, ends_with};
use crate::runner::shared;
use crate::support::faults::{ONE_OF_EACH, slow_at};
use crate::support::proxy::{Link, Proxy};

const DRAINING: &str = "agent.drain.chunk";
const REFILLING: &str = "agent.refill.chunk";
const LOST: &str = "lost the cluster's lock";
/// Twice as long as either side takes to give a connection up.
const LONG_SILENCE: Duration = Duration::from_secs(60);

/// A load balancer in front of both ports.
struct Network([Proxy; 2]);

impl Network {
    async fn to(cluster: &Cluster) -> Result<Self> {
        Ok(Self([Proxy::to(cluster.nodes[0].ports.management).await?, Proxy::to(cluster.nodes[1].ports.amqp).await?]))
    }

    fn migrate(&self, cluster: &Cluster, scene: &Scene, launch: &Launch) -> Result<Process> {
        let [management, amqp] = &self.0;
        scene.migrate(cluster, &["--broker", &management.url, "--amqp-url", &amqp.url.replace("http", "amqp")], launch)
    }

    fn set(&self, link: Link) {
        self.0.iter().for_each(|proxy| _ = proxy.set(link));
    }
}

#[test]
#[ignore = "slow"]
fn it_carries_on_after_a_cut_and_after_a_long_silence() {
    shared(async |cluster| {
        let (scene, network) = (Scene::load(cluster, &ONE_OF_EACH).await?, Network::to(cluster).await?);
        let slow = Launch::new().env("FAILPOINTS", format!("{DRAINING}=sleep(200);{REFILLING}=sleep(200)"));
        let mut command = network.migrate(cluster, &scene, &slow)?;
        command.reached(DRAINING, 5).await?;
        network.set(Link::Cut);
        command.logged(LOST).await?;
        network.set(Link::Working);

        command.reached(REFILLING, command.times_at(REFILLING) + 3).await.with_context(|| command.log_tail(40))?;
        network.set(Link::Silent);
        sleep(LONG_SILENCE).await;
        assert!(
            command.log().matches(LOST).count() == 2 && scene.backlogs.host.is_fenced().await?,
            "{}",
            command.log()
        );
        network.set(Link::Working);
        ends_with(&mut command, Some(0)).await?;
        scene.expect("quorum").await.with_context(|| command.log_tail(60))
    });
}

#[test]
fn it_leaves_the_run_to_a_command_that_took_over() {
    shared(async |cluster| {
        let (scene, network) = (Scene::load(cluster, &ONE_OF_EACH).await?, Network::to(cluster).await?);
        let mut first = network.migrate(cluster, &scene, &slow_at(Launch::new(), DRAINING, 200))?;
        first.reached(DRAINING, 5).await?;
        network.set(Link::Cut);
        let second = &mut scene.start(cluster, "second", &["resume"], &slow_at(Launch::new(), REFILLING, 100))?;
        second.reached(REFILLING, 1).await.with_context(|| second.log_tail(40))?;
        second.pause()?;
        network.set(Link::Working);
        ends_with(&mut first, Some(4)).await?;
        assert!(first.log().contains("another command now drives the run"), "{}", first.log());
        second.unpause()?;
        ends_with(second, Some(0)).await?;
        scene.expect("quorum").await
    });
}

#[test]
fn it_carries_on_after_every_node_was_killed() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        let mut command = scene.migrate(cluster, &[], &slow_at(Launch::new(), REFILLING, 200))?;
        command.reached(REFILLING, 4).await?;
        cluster.nodes.iter_mut().for_each(|node| node.process.kill());
        cluster.restore_brokers().await?;
        ends_with(&mut command, Some(0)).await?;

        scene.expect_tidy().await?;
        scene.backlogs.expect_topology().await?;
        assert_eq!(scene.backlogs.count("quorum").await?, ONE_OF_EACH.len());
        let damage = scene.backlogs.damage().await?;
        let run = scene::cli(cluster).run(&["status", "--json"]).await?.json()?;
        let admitted = scene::possibly_repeated(&run)?;
        ensure!(damage.lost == 0 && damage.duplicated <= admitted, "{damage:?}\n{}", command.log_tail(60));
        Ok(())
    });
}
