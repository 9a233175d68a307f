//! Another machine finishes the run of a command that was killed.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::select_all;
use quorate_engine::failpoints::{AGENT, COORDINATOR};
use quorate_tests::{Cluster, Launch, Message, Vhost, ensure_same, eventually};
use tokio::time::sleep;

use super::scene::{self, MIGRATOR, SHOP, Scene, ends_with};
use crate::runner::shared;
use crate::support::faults::{ONE_OF_EACH, crash_at};

#[test]
fn at_every_failpoint_with_the_state_directory_lost() {
    shared(async |cluster| {
        for failpoint in [&COORDINATOR[..], &AGENT, &["agent.drain.acknowledged"]].concat() {
            eprintln!("{failpoint}");
            let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
            let mut first = scene.migrate(cluster, &[], &crash_at(Launch::new(), failpoint))?;
            ends_with(&mut first, None).await?;
            first.destroy()?;
            let mut second = scene.start(cluster, "second", &["resume"], &Launch::new())?;
            ends_with(&mut second, Some(0)).await?;
            scene.expect("quorum").await.with_context(|| first.log_tail(20) + &second.log_tail(40))?;
            scene.backlogs.host.delete().await?;
        }
        Ok(())
    });
}

#[test]
fn a_run_with_spools_goes_on_only_from_their_directory() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        let crash = |failpoint| crash_at(Launch::new(), failpoint);
        let mut first = scene.migrate(cluster, &["--staging", "spool"], &crash("agent.drain.acknowledged"))?;
        ends_with(&mut first, None).await?;
        for launch in [crash("agent.refill.chunk"), Launch::new()] {
            assert!(!first.files("spool").is_empty());
            for verb in ["resume", "interrupt"] {
                scene::cli(cluster).run(&[verb]).await?.exited(3)?.says("give the --state-dir")?;
            }
            let code = (launch == Launch::new()).then_some(0);
            ends_with(&mut scene.start(cluster, "first", &["resume"], &launch)?, code).await?;
        }
        assert!(first.files("spool").is_empty());
        scene.expect("quorum").await
    });
}

/// Connects as often as it can, and publishes a few numbers each time.
struct Hammer {
    node: usize,
    login: (&'static str, &'static str),
    queue: String,
    sent: u64,
    confirmed: Vec<u64>,
}

impl Hammer {
    async fn run(&mut self, host: &Vhost) -> Infallible {
        loop {
            if let Ok(client) = host.connect_as(self.node, self.login.0, self.login.1).await {
                for _ in 0..3 {
                    self.sent += 1;
                    let message = Message::new(&self.queue, format!("{} {}", self.login.0, self.sent));
                    if client.publish("", &[message]).await.is_err() {
                        break;
                    }
                    self.confirmed.push(self.sent);
                }
                _ = client.connection.close(200, "done").await;
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    fn judge(&self, found: &[Message]) -> Result<()> {
        let number = |body: &[u8]| str::from_utf8(body).ok()?.strip_prefix(self.login.0)?.trim().parse::<u64>().ok();
        let mut numbers: Vec<_> = found.iter().filter_map(|message| number(&message.body)).collect();
        ensure!(!self.confirmed.is_empty(), "{} never got through to {}", self.login.0, self.queue);
        let all = numbers.len();
        let distinct: std::collections::BTreeSet<_> = numbers.iter().copied().collect();
        ensure!(distinct.len() == all, "{} repeats some of {numbers:?}", self.queue);
        numbers.retain(|number| self.confirmed.contains(number));
        ensure!(numbers == self.confirmed, "{} confirmed {:?}, and has {numbers:?}", self.queue, self.confirmed);
        Ok(())
    }
}

/// One run, of which each command gets a little further, and some die while they get back in.
async fn crash_again_and_again(cluster: &Cluster, scene: &Scene) -> Result<()> {
    let crash = |failpoint| crash_at(Launch::new(), failpoint);
    ends_with(&mut scene.migrate(cluster, &[], &crash("coordinator.fenced"))?, None).await?;
    for failpoint in ["agent.drain.acknowledged", "agent.swap.deleted", "agent.refill.chunk", "coordinator.verified"] {
        eprintln!("{failpoint}");
        let mut command = scene.start(cluster, failpoint, &["resume"], &crash(failpoint))?;
        ends_with(&mut command, None).await?;
        command.destroy()?;
        if failpoint == "agent.swap.deleted" {
            let mut entering = scene.start(cluster, "entering", &["resume"], &crash("agent.refill.chunk"))?;
            while entering.is_running() && scene.backlogs.host.is_fenced().await? {}
            entering.kill();
            eprintln!("killed with the limit raised: {}", !scene.backlogs.host.is_fenced().await?);
            sleep(Duration::from_secs(1)).await;
        }
    }
    ends_with(&mut scene.start(cluster, "last", &["resume"], &Launch::new())?, Some(0)).await
}

#[test]
fn while_applications_hammer_the_host_some_with_the_same_login() {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        let (host, queues) = (&scene.backlogs.host, &scene.backlogs.queues);
        let mut hammers = Vec::new();
        for (node, backlog) in queues.iter().enumerate() {
            for login in [(SHOP, SHOP), (MIGRATOR, MIGRATOR)] {
                hammers.push(Hammer { node, login, queue: backlog.queue.clone(), sent: 0, confirmed: Vec::new() });
            }
        }
        tokio::select! {
            (never, ..) = select_all(hammers.iter_mut().map(|hammer| Box::pin(hammer.run(host)))) => match never {},
            crashed = crash_again_and_again(cluster, &scene) => crashed?,
        }

        scene.expect_tidy().await?;
        eventually("the topology", async || scene.backlogs.expect_topology().await).await?;
        assert_eq!(scene.backlogs.count("quorum").await?, queues.len());
        for backlog in queues {
            let found = host.take_all(&backlog.queue).await?;
            let (old, new) = found.split_at(backlog.messages.len().min(found.len()));
            ensure_same(&backlog.messages, old)?;
            hammers.iter().filter(|hammer| hammer.queue == backlog.queue).try_for_each(|hammer| hammer.judge(new))?;
        }
        Ok(())
    });
}
