//! Another machine finishes the run of a command that was killed.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::select_all;
use quorate_engine::failpoints::{AGENT, COORDINATOR};
use quorate_tests::{Cluster, Damage, Launch, Message, Vhost, ensure_same, eventually};
use tokio::time::sleep;

use super::scene::{self, MIGRATOR, SHOP, Scene, ends_with};
use crate::runner::shared;
use crate::support::faults::{ONE_OF_EACH, crash_at};

#[test]
fn at_every_failpoint_of_the_driver() {
    with_the_state_directory_lost(&COORDINATOR);
}

#[test]
fn at_every_failpoint_of_the_mover() {
    // Only the probe has this one.
    let failpoints = AGENT.into_iter().filter(|&failpoint| failpoint != "agent.channel.opening");
    with_the_state_directory_lost(&failpoints.chain(["agent.drain.acknowledged"]).collect::<Vec<_>>());
}

fn with_the_state_directory_lost(failpoints: &[&str]) {
    shared(async |cluster| {
        for failpoint in failpoints {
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

    /// Gives how many of its messages are repeats.
    fn judge(&self, found: &[Message]) -> Result<usize> {
        let number = |body: &[u8]| str::from_utf8(body).ok()?.strip_prefix(self.login.0)?.trim().parse::<u64>().ok();
        let mut numbers: Vec<_> = found.iter().filter_map(|message| number(&message.body)).collect();
        ensure!(!self.confirmed.is_empty(), "{} never got through to {}", self.login.0, self.queue);
        let (all, mut seen) = (numbers.len(), HashSet::new());
        numbers.retain(|&number| seen.insert(number));
        numbers.retain(|number| self.confirmed.contains(number));
        ensure!(numbers == self.confirmed, "{} confirmed {:?}, and has {numbers:?}", self.queue, self.confirmed);
        Ok(all - seen.len())
    }
}

/// One run, of which each command gets a little further.
async fn crash_again_and_again(cluster: &Cluster, scene: &Scene) -> Result<usize> {
    let crash = |failpoint| crash_at(Launch::new(), failpoint);
    ends_with(&mut scene.migrate(cluster, &[], &crash("coordinator.fenced"))?, None).await?;
    for failpoint in ["agent.drain.acknowledged", "agent.swap.deleted", "agent.refill.chunk", "coordinator.verified"] {
        eprintln!("{failpoint}");
        let mut command = scene.start(cluster, failpoint, &["resume"], &crash(failpoint))?;
        ends_with(&mut command, None).await?;
        command.destroy()?;
    }
    ends_with(&mut scene.start(cluster, "last", &["resume"], &Launch::new())?, Some(0)).await.map(|()| 0)
}

/// Nobody can tell who came and went while the limit stayed raised, so the next command puts the queues back, and
/// says how many messages that may repeat.
async fn die_while_getting_back_in(cluster: &Cluster, scene: &Scene) -> Result<usize> {
    let host = &scene.backlogs.host;
    ends_with(&mut scene.migrate(cluster, &[], &crash_at(Launch::new(), "agent.swap.deleted"))?, None).await?;
    let mut entering =
        scene.start(cluster, "entering", &["resume"], &crash_at(Launch::new(), "agent.swap.declared"))?;
    while entering.is_running() && host.is_fenced().await? {}
    entering.kill();
    sleep(Duration::from_secs(1)).await;
    let mut admitted = 0;
    // The kill can come just after the limit is back.
    if !host.is_fenced().await? {
        let run = scene::cli(cluster).run(&["resume", "--json"]).await?.exited(4)?.says("fence-lifted")?.json()?;
        admitted = run["counts"]["possibly_repeated_messages"].to_string().trim_matches('"').parse()?;
        host.synchronised().await?;
    }
    ends_with(&mut scene.start(cluster, "last", &["resume"], &Launch::new())?, Some(0)).await.map(|()| admitted)
}

#[test]
fn while_applications_hammer_the_host_some_with_the_same_login() {
    hammered(crash_again_and_again);
}

#[test]
fn while_it_gets_back_in_and_applications_hammer_the_host() {
    hammered(die_while_getting_back_in);
}

/// `commands` gives how many messages may be repeated.
fn hammered(commands: impl AsyncFnOnce(&Cluster, &Scene) -> Result<usize>) {
    shared(async |cluster| {
        let scene = Scene::load(cluster, &ONE_OF_EACH).await?;
        let (host, queues) = (&scene.backlogs.host, &scene.backlogs.queues);
        let mut hammers = Vec::new();
        for (node, backlog) in queues.iter().enumerate() {
            for login in [(SHOP, SHOP), (MIGRATOR, MIGRATOR)] {
                hammers.push(Hammer { node, login, queue: backlog.queue.clone(), sent: 0, confirmed: Vec::new() });
            }
        }
        let admitted = tokio::select! {
            (never, ..) = select_all(hammers.iter_mut().map(|hammer| Box::pin(hammer.run(host)))) => match never {},
            ended = commands(cluster, &scene) => ended?,
        };

        scene.expect_tidy().await?;
        eventually("the topology", async || scene.backlogs.expect_topology().await).await?;
        assert_eq!(scene.backlogs.count("quorum").await?, queues.len());
        let mut repeated = 0;
        for backlog in queues {
            let mut found = host.take_all(&backlog.queue).await?;
            let old = found.iter().take_while(|message| message.properties.message_id().is_some()).count();
            let new = found.split_off(old);
            let damage = Damage::between(&backlog.messages, &found);
            ensure!(damage.lost == 0, "{} has {damage:?}", backlog.queue);
            if admitted == 0 {
                ensure_same(&backlog.messages, &found)?;
            }
            repeated +=
                damage.duplicated + new.iter().filter(|message| message.properties.message_id().is_some()).count();
            for hammer in hammers.iter().filter(|hammer| hammer.queue == backlog.queue) {
                repeated += hammer.judge(&new)?;
            }
        }
        eprintln!("{repeated} repeated, of {admitted} admitted");
        ensure!(repeated <= admitted, "{repeated} messages are repeated, and the run admitted to {admitted}");
        Ok(())
    });
}
