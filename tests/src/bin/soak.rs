//! Migrates again and again, killing processes at random moments, and reads every message back.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Backlogs, Binaries, Cluster, Damage, Launch, Shape, Vhost};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Low enough that about half of the backlogs exceed it.
const MEMORY_BUDGET: &str = "1MiB";

/// Migrates again and again on three nodes, with `kill -9` at random moments, and reads every message back.
#[derive(Parser)]
struct Arguments {
    /// How many migrations must be hit. One that ends before its first kill is checked, but does not count
    #[arg(long, default_value_t = 200)]
    runs: usize,
    /// Decides the backlogs, the victims and the delays [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The share of migrations in which a RabbitMQ node is killed
    #[arg(long, default_value_t = 10, value_name = "PERCENT", value_parser = clap::value_parser!(u32).range(..=100))]
    broker_kills: u32,
    /// Use the quorate and quorate-agent in this directory instead of building them
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
enum Victim {
    Coordinator,
    Agent(usize),
    CoordinatorAndAgents,
    Broker(usize),
}

/// One migration, and its kills. Each kill comes after a fraction of an undisturbed migration's time.
#[derive(Debug)]
struct Trial {
    staging: &'static str,
    sizes: Vec<(usize, usize)>,
    kills: Vec<(f64, Victim)>,
}

impl Trial {
    fn draw(random: &mut StdRng, broker_kills: u32) -> Self {
        let staging = if random.random() { "spool" } else { "queue" };
        let mut sizes: Vec<_> = (0..4).map(|_| (random.random_range(1..900), random.random_range(16..4096))).collect();
        sizes.insert(random.random_range(0..=sizes.len()), (0, 0));
        let mut kills = Vec::new();
        if random.random_ratio(broker_kills, 100) {
            kills.push((random.random(), Victim::Broker(random.random_range(0..3))));
        }
        for _ in kills.len()..random.random_range(1..=2) {
            let victim = match random.random_range(0..6) {
                0 | 1 => Victim::Coordinator,
                2 => Victim::CoordinatorAndAgents,
                _ => Victim::Agent(random.random_range(0..3)),
            };
            kills.push((random.random(), victim));
        }
        Self { staging, sizes, kills }
    }
}

#[derive(Default)]
struct Tally {
    migrations: usize,
    hit: usize,
    messages: usize,
    damage: Damage,
    kills: BTreeMap<&'static str, usize>,
    phases: BTreeMap<&'static str, usize>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let seed = arguments.seed.unwrap_or_else(rand::random);
    println!("Seed {seed}");
    let binaries = Binaries::release_or(arguments.binaries.as_deref())?;
    let mut cluster = Cluster::start(&binaries, &Shape::default()).await?;
    let limits = Launch::new().flag("--browse-limit", MEMORY_BUDGET).flag("--memory-budget", MEMORY_BUDGET);
    cluster.relaunch(&limits, &Launch::new()).await?;

    let started = Instant::now();
    let mut tally = Tally::default();
    let outcome = soak(&mut cluster, &arguments, StdRng::seed_from_u64(seed), &mut tally).await;
    let Tally { migrations, hit, messages, damage: Damage { lost, duplicated, out_of_order }, kills, phases } = tally;
    println!("{migrations} migrations in {:.0?}, {hit} of them hit by kill -9", started.elapsed());
    println!("Kills by victim: {kills:?}\nKills by phase: {phases:?}");
    println!("{messages} messages: {lost} lost, {duplicated} duplicated, {out_of_order} out of order");
    outcome.inspect_err(|_| eprintln!("{}", cluster.log_tails()))?;
    println!("Every run completed by itself, with its bindings intact, its fence lifted and nothing left behind");
    Ok(())
}

async fn soak(cluster: &mut Cluster, arguments: &Arguments, mut random: StdRng, tally: &mut Tally) -> Result<()> {
    // The first of these warms the brokers up.
    let mut undisturbed = Duration::ZERO;
    for _ in 0..2 {
        let trial = Trial { staging: "spool", sizes: vec![(450, 2048); 5], kills: Vec::new() };
        undisturbed = attempt(cluster, &trial, undisturbed, tally).await.context("with no fault")?;
    }
    while tally.hit < arguments.runs {
        let trial = Trial::draw(&mut random, arguments.broker_kills);
        let took = attempt(cluster, &trial, undisturbed, tally).await.with_context(|| format!("in {trial:?}"))?;
        eprintln!("{}/{}: {}, {:.2?}: {took:.1?}", tally.hit, arguments.runs, trial.staging, trial.kills);
    }
    Ok(())
}

/// Runs and judges one trial, and gives the time from the run's acceptance to its end.
async fn attempt(cluster: &mut Cluster, trial: &Trial, undisturbed: Duration, tally: &mut Tally) -> Result<Duration> {
    let backlogs = Backlogs::load(cluster.vhost().await?, &trial.sizes).await?;
    let host = &backlogs.host;
    host.synchronised().await?;
    cluster.migrate(host, &["--detach", "--staging", trial.staging]).await?.exited(0)?;
    let started = Instant::now();
    let mut hit = false;
    for &(fraction, victim) in &trial.kills {
        tokio::time::sleep(undisturbed.mul_f64(fraction)).await;
        hit |= strike(cluster, host, victim, tally).await?;
    }
    let (run, crashes) = cluster.supervise(host).await?;
    let took = started.elapsed();
    ensure!(run.status() == RunStatus::Completed, "the run did not complete: {run:?}");
    ensure!(crashes == 0, "a process that was not killed has stopped");
    ensure!(backlogs.count("quorum").await? == trial.sizes.len(), "not every queue is a quorum queue");
    backlogs.expect_topology().await?;
    cluster.spools_removed().await?;

    let damage = backlogs.damage().await?;
    tally.migrations += 1;
    tally.hit += usize::from(hit);
    tally.messages += trial.sizes.iter().map(|(count, _)| count).sum::<usize>();
    tally.damage = tally.damage + damage;
    ensure!(damage == Damage::default(), "the messages of {} are not as they were: {damage:?}", host.name);
    backlogs.host.delete().await?;
    Ok(took)
}

/// Kills the victim and starts it again, unless the run has already stopped.
async fn strike(cluster: &mut Cluster, host: &Vhost, victim: Victim, tally: &mut Tally) -> Result<bool> {
    let run = cluster.run_when(host, "be found", |_| true).await?;
    if run.has_stopped() {
        return Ok(false);
    }
    let (kind, mut processes) = match victim {
        Victim::Coordinator => ("coordinator", vec![&mut cluster.coordinator]),
        Victim::Agent(index) => ("agent", vec![&mut cluster.agents[index]]),
        Victim::CoordinatorAndAgents => ("coordinator and agents", cluster.quorate_processes().collect()),
        Victim::Broker(index) => ("broker", vec![&mut cluster.nodes[index].process]),
    };
    processes.iter_mut().for_each(|process| process.kill());
    for process in processes {
        process.revive()?;
    }
    *tally.kills.entry(kind).or_default() += 1;
    *tally.phases.entry(run.phase().as_str_name()).or_default() += 1;
    // The next kill then falls into the recovery, and not into a process that is still starting.
    cluster.restore_brokers().await?;
    cluster.ready().await?;
    Ok(true)
}
