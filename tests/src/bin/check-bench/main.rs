//! Measures `quorate check`: how long it takes, and whether its disk estimate holds.

mod disk;
mod offline;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use quorate_tests::{Backlogs, Binaries, Cluster, Shape};

const LIVE_QUEUES: usize = 2000;
const ROUNDS: usize = 3;

/// Measures `quorate check`: how long it takes, and whether its disk estimate holds.
#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["offline", "live"])]
    parts: Vec<Part>,
    /// Use the quorate and quorate-agent in this directory instead of building them
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// A definitions file of 10,000 queues, 50,000 bindings and 200 policies, and one ten times that
    Offline,
    /// 2,000 mirrored queues on three nodes
    Live,
    /// Peak disk use during migrations, beside the plan's estimate
    Disk,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let binaries = Binaries::release_or(arguments.binaries.as_deref())?;
    for part in arguments.parts {
        match part {
            Part::Offline => offline::measure(&binaries).await?,
            Part::Live => live(&mut Cluster::start(&binaries, &Shape::default()).await?).await?,
            Part::Disk => disk::measure(&mut Cluster::start(&binaries, &Shape::default()).await?).await?,
        }
    }
    Ok(())
}

async fn live(cluster: &mut Cluster) -> Result<()> {
    let host = Backlogs::load(cluster.vhost().await?, &[(0, 0); LIVE_QUEUES]).await?.host;
    host.synchronised().await?;
    for (way, cli) in [("with agents", cluster.cli()), ("with --broker", cluster.broker_cli())] {
        let took = median(async || {
            let outcome = cli.run(&["check", "--json", "--vhost", &host.name]).await?;
            ensure!(outcome.json()?["plans"][0]["totals"]["compatible"] == LIVE_QUEUES, "not every queue was planned");
            Ok(outcome.took)
        });
        println!("live, {LIVE_QUEUES} queues, {way}: {:.2?}", took.await?);
    }
    Ok(())
}

async fn median(mut measure: impl AsyncFnMut() -> Result<Duration>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        times.push(measure().await?);
    }
    times.sort();
    Ok(times[ROUNDS / 2])
}
