//! Migrates and rolls back again and again, with faults at random moments, and judges each run by the broker.

mod attempt;
mod clients;
mod faults;
mod judge;
mod operator;
mod report;
mod scene;
mod tally;
mod trial;
mod without_agents;

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use quorate_tests::{Binaries, Cluster, Launch, Shape};

use attempt::History;
use report::Report;
use tally::Tally;
use trial::{Shares, Trial};

/// Low enough that the largest backlog of a trial mostly exceeds it, and the others mostly do not.
const MEMORY_BUDGET: &str = "1MiB";
/// Longer than brokers take to restart, and short enough that a run gives up before the harness does.
const STALL_DEADLINE: &str = "60s";
/// The nodes give up on a silent one after about this many seconds, where the default is 60.
const NET_TICKTIME: u32 = 5;

/// Migrates and rolls back on three nodes, under kills, partitions and a careless operator, and reads everything back.
#[derive(Parser)]
struct Arguments {
    /// How many trials a fault must hit. One that ends before its first fault is judged, but does not count
    #[arg(long, default_value_t = 200)]
    runs: usize,
    /// Kill `quorate --broker` instead, as many times as --runs says, and resume with its state directory lost
    #[arg(long, conflicts_with_all = ["Shares", "list", "keep_going"])]
    without_agents: bool,
    /// Decides the trials, together with the shares [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Run only the trial with this number (repeatable)
    #[arg(long, value_name = "N", value_delimiter = ',', requires = "seed", conflicts_with = "runs")]
    only: Vec<u64>,
    /// After a failure, boot a new cluster and go on
    #[arg(long)]
    keep_going: bool,
    /// Print the trials, and run none
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    shares: Shares,
    /// Use the quorate and quorate-agent in this directory instead of building them
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    arguments.shares.validate()?;
    let seed = arguments.seed.unwrap_or_else(rand::random);
    println!("Seed {seed}");
    let numbers: Box<dyn Iterator<Item = u64>> =
        if arguments.only.is_empty() { Box::new(1..) } else { Box::new(arguments.only.iter().copied()) };
    if arguments.without_agents {
        let binaries = Binaries::release_or(arguments.binaries.as_deref())?;
        return without_agents::soak(&binaries, seed, numbers, arguments.runs).await;
    }
    let trials = numbers.map(|number| Trial::draw(seed, number, &arguments.shares));
    if arguments.list {
        return Ok(trials.take(arguments.runs).try_for_each(|trial| writeln!(std::io::stdout(), "{trial}"))?);
    }

    let mut tally = Tally::new();
    let outcome = soak(&arguments, seed, trials, &mut tally).await;
    print!("{tally}");
    outcome?;
    ensure!(tally.failures.is_empty(), "these trials of seed {seed} failed: {:?}", tally.failures);
    println!("No run lost what the operator did not delete, left its virtual host fenced or reported anything false");
    Ok(())
}

async fn soak(arguments: &Arguments, seed: u64, trials: impl Iterator<Item = Trial>, tally: &mut Tally) -> Result<()> {
    let binaries = Binaries::release_or(arguments.binaries.as_deref())?;
    let mut sound = None;
    for trial in trials {
        let mut cluster = match sound.take() {
            Some(cluster) => cluster,
            None => boot(&binaries).await.context("cannot boot a cluster")?,
        };
        let (started, mut history) = (Instant::now(), History::default());
        let outcome = attempt::attempt(&mut cluster, &trial, &mut history).await;
        tally.add(&trial, &history, started.elapsed(), outcome.is_ok());
        println!("{trial}: {history}, {:.1?}", started.elapsed());
        match outcome {
            Ok(()) => sound = Some(cluster),
            Err(error) => {
                println!("FAILED: trial {} of seed {seed}\n{error:#}", trial.number);
                explain(&cluster, &trial, &history).await;
                println!("Replay it with --seed {seed} --only {} {}\n", trial.number, arguments.shares);
                if !arguments.keep_going {
                    break;
                }
            }
        }
        if tally.counted >= arguments.runs {
            break;
        }
    }
    Ok(())
}

async fn boot(binaries: &Binaries) -> Result<Cluster> {
    let shape = Shape { configuration: format!("net_ticktime = {NET_TICKTIME}"), ..Shape::default() };
    let mut cluster = Cluster::start_brokers(binaries, &shape).await?;
    let limits = Launch::new().flag("--browse-limit", MEMORY_BUDGET).flag("--memory-budget", MEMORY_BUDGET);
    cluster.relaunch(&limits.flag("--stall-deadline", STALL_DEADLINE), &Launch::new()).await?;
    Ok(cluster)
}

/// Prints what is known of a failed trial.
async fn explain(cluster: &Cluster, trial: &Trial, history: &History) {
    println!("---- the trial ----\n{trial:?}");
    if let Some(deed) = &history.deed {
        println!("---- the operator's act ----\n{deed}");
    }
    if let Some(failed) = &history.failed {
        println!("---- the report before the resume ----\n{failed}");
    }
    match Report::read(cluster).await {
        Ok(report) => println!("---- the report ----\n{report}"),
        Err(error) => println!("---- no report: {error:#} ----"),
    }
    print!("{}", cluster.log_tails());
    for node in &cluster.nodes {
        // Clients that knock at the fence would push out all else.
        let log = node.process.log_tail(usize::MAX);
        let lines: Vec<_> = log.lines().skip(1).filter(|line| !line.contains("connection")).collect();
        println!("---- {} ----\n{}", node.process.name, lines[lines.len().saturating_sub(25)..].join("\n"));
    }
}
