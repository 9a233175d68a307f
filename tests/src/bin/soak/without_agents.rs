//! The soak of `quorate --broker`: command after command is killed, and the next goes on from another machine.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quorate_tests::{Backlogs, Binaries, Cluster, Hammer, Launch, Process, Shape, table};
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::MEMORY_BUDGET;
use crate::trial::{Direction, NODES, generator};

/// Quorate's login, which half of the applications share, and the others'. Each password is the name.
const USERS: [(&str, &str); 2] = [("migrator", "administrator,impersonator"), ("shop", "")];
/// Makes the command log each entry of its journal.
const LOG: &str = "info,quorate_engine::run::log=debug";
const POLL: Duration = Duration::from_millis(3);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Tally {
    trials: usize,
    /// By where each left the run.
    kills: BTreeMap<String, usize>,
    messages: usize,
    refusals: usize,
}

struct Trial<'a> {
    cluster: &'a Cluster,
    backlogs: &'a Backlogs,
    random: StdRng,
    tally: &'a mut Tally,
    /// Each has a state directory of its own.
    commands: Vec<Process>,
}

pub async fn soak(binaries: &Binaries, seed: u64, numbers: impl Iterator<Item = u64>, kills: usize) -> Result<()> {
    let mut cluster = Cluster::start_brokers(binaries, &Shape::default()).await?;
    for (user, tags) in USERS {
        cluster.management().put(&["users", user], json!({"password": user, "tags": tags})).await?;
    }
    let (started, mut tally) = (Instant::now(), Tally::default());
    for number in numbers {
        let outcome = attempt(&mut cluster, generator(seed, number), &mut tally).await;
        outcome.with_context(|| format!("replay it with --without-agents --seed {seed} --only {number}"))?;
        tally.trials += 1;
        let so_far: usize = tally.kills.values().sum();
        println!("{number}: {so_far} kills after {:.0?}", started.elapsed());
        if so_far >= kills {
            break;
        }
    }
    let Tally { trials, kills, messages, refusals } = tally;
    println!("{} kills in {trials} trials and {:.0?}: {kills:?}", kills.values().sum::<usize>(), started.elapsed());
    println!("Applications were refused {refusals} times. All {messages} messages are there, once and in order");
    Ok(())
}

async fn attempt(cluster: &mut Cluster, mut random: StdRng, tally: &mut Tally) -> Result<()> {
    let backlogs = &load(cluster, &mut random).await?;
    let (host, management) = (&backlogs.host, cluster.management());
    let surroundings = async || {
        let mut all = management.list(&["permissions"]).await?;
        all.extend(management.list(&["global-parameters"]).await?);
        all.retain(|it| !it["name"].as_str().is_some_and(|name| name.starts_with("quorate.journal.")));
        all.sort_by_key(Value::to_string);
        anyhow::Ok(all)
    };
    let before = surroundings().await?;
    let mut hammers = Vec::new();
    for backlog in &backlogs.queues[..2] {
        hammers.extend(USERS.map(|(user, _)| Hammer::new(random.random_range(0..NODES), user, &backlog.queue)));
    }
    let directions = &[Direction::Migration, Direction::Rollback][..if random.random_ratio(1, 3) { 2 } else { 1 }];
    let mut trial = Trial { cluster, backlogs, random, tally, commands: Vec::new() };

    let judged = async {
        for &direction in directions {
            Hammer::during(&mut hammers, host, trial.finish(direction)).await?;
            let (_, kind) = direction.types();
            ensure!(backlogs.count(kind).await? == backlogs.queues.len(), "not every queue is a {kind} queue");
            host.synchronised().await?;
        }
        let after = surroundings().await?;
        ensure!(after == before, "the broker had {before:#?}, and has {after:#?}");
        Hammer::expect_whole(&hammers, backlogs).await
    };
    let judged = judged.await;
    judged.with_context(|| trial.commands.iter().map(|command| command.log_tail(60)).collect::<String>())?;
    tally.refusals += hammers.iter().map(|hammer| hammer.refusals).sum::<usize>();
    tally.messages += hammers.iter().map(Hammer::confirms).sum::<usize>();
    tally.messages += backlogs.queues.iter().map(|backlog| backlog.messages.len()).sum::<usize>();
    management.delete(&["vhosts", &host.name]).await
}

/// Four queues, of which one is empty, one is above the memory budget, and one may have messages with a long TTL.
async fn load(cluster: &mut Cluster, random: &mut StdRng) -> Result<Backlogs> {
    let host = cluster.vhost().await?;
    for (user, _) in USERS {
        host.admit(user).await?;
    }
    if random.random() {
        host.management.put(&["vhost-limits", &host.name, "max-connections"], json!({"value": 500})).await?;
    }
    let sizes = [random.random_range(300..700), random.random_range(1..100), random.random_range(1..300), 0];
    let mut backlogs = Backlogs::prepare(host, &sizes.map(|count| (count, random.random_range(1024..4096)))).await?;
    backlogs.queues.iter_mut().for_each(|backlog| backlog.key_last_quarter());
    if random.random() {
        for message in &mut backlogs.queues[2].messages {
            message.properties = message.properties.clone().with_expiration("3600000".into());
        }
    }
    backlogs.fill(&table([])).await?;
    backlogs.host.synchronised().await?;
    backlogs.note_topology().await.map(|()| backlogs)
}

impl Trial<'_> {
    /// Starts one command after another, until one gets to its end before its kill. That one must succeed.
    async fn finish(&mut self, direction: Direction) -> Result<()> {
        let host = &self.backlogs.host;
        let first = match direction {
            Direction::Migration => vec!["migrate", "--vhost", &host.name, "--yes"],
            Direction::Rollback => vec!["rollback", "--yes"],
        };
        let mut has_begun = false;
        while self.start_and_kill(if has_begun { &["resume"] } else { &first }).await? {
            let run = self.cluster.broker_cli().run(&["status", "--json"]).await?.json().unwrap_or_default();
            let is_rollback = run["actions"].to_string().contains("rollback");
            has_begun = run["vhost"] == *host.name && is_rollback == (direction == Direction::Rollback);
            let is_entering = host.management.list(&["vhosts", &host.name, "permissions"]).await?.len() <= USERS.len();
            let place = match run["phase"].as_str().filter(|_| has_begun) {
                _ if is_entering && !host.is_fenced().await? => "getting back in, with the limit raised".into(),
                _ if is_entering => "getting back in".into(),
                Some(phase) => phase.trim_start_matches("PHASE_").to_lowercase(),
                None => "before the run".into(),
            };
            *self.tally.kills.entry(place).or_default() += 1;
        }
        // It would expire after a minute.
        for queue in host.queues().await?.keys().filter(|queue| queue.starts_with("quorate.scratch.")) {
            host.management.delete(&["queues", &host.name, queue]).await?;
        }
        Ok(())
    }

    /// False if the command succeeded first.
    async fn start_and_kill(&mut self, arguments: &[&str]) -> Result<bool> {
        let (host, random) = (&self.backlogs.host, &mut self.random);
        let mut command = self.cluster.broker_command(&format!("{}-{}", host.name, self.commands.len()), arguments);
        let launch = Launch::new().flag("--memory-budget", MEMORY_BUDGET).env("RUST_LOG", LOG);
        let launch = launch.flag("--amqp-url", self.cluster.amqp_url(random.random_range(0..NODES)));
        command.restart(&launch.env("QUORATE_USERNAME", USERS[0].0).env("QUORATE_PASSWORD", USERS[0].0))?;
        self.commands.push(command);
        let command = self.commands.last_mut().context("there is no command")?;

        // By the clock alone, most kills would fall into the waits for the broker to save a queue.
        let (entries, most_ms) = match random.random_range(0..4) {
            0 => (0, 1500),
            1 => (1, 400),
            _ => (random.random_range(2..30), 60),
        };
        let started = Instant::now();
        while command.is_running() && command.log().matches(" run=").count() < entries {
            ensure!(started.elapsed() < LONGEST_WAIT, "the command hangs");
            sleep(POLL).await;
        }
        sleep(Duration::from_millis(random.random_range(0..most_ms))).await;
        if command.is_running() {
            return command.destroy().map(|()| true);
        }
        let status = command.exited().await?;
        ensure!(status.success(), "`{}` ended with {status}", arguments.join(" "));
        Ok(false)
    }
}
