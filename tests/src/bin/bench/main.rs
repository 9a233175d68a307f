//! Times Quorate, the two-shovel procedure and the floor, side by side on one cluster.

mod report;
mod shovels;
mod usage;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use quorate_tests::{Backlogs, Binaries, Cluster, Shape, outage, table, text};
use usage::{Meter, Usage};

/// Times Quorate, the two-shovel procedure and the floor, side by side on one three-node cluster.
#[derive(Parser)]
struct Arguments {
    /// Separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// The contenders take turns in each round, and the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Do not read the messages back after each measurement
    #[arg(long)]
    no_read_back: bool,
    /// Use the quorate and quorate-agent in this directory instead of building them
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// 12 queues of 2,000 messages of 16 KiB
    Large,
    /// 12 queues of 10,000 messages of 256 bytes
    Small,
    /// 1 queue of 60,000 messages of 1 KiB
    Deep,
    /// 120 queues of 50 messages of 1 KiB
    Many,
    /// 300 empty queues
    Empty,
}

impl Workload {
    fn sizes(self) -> Vec<(usize, usize)> {
        match self {
            Self::Large => vec![(2000, 16_384); 12],
            Self::Small => vec![(10_000, 256); 12],
            Self::Deep => vec![(60_000, 1024)],
            Self::Many => vec![(50, 1024); 120],
            Self::Empty => vec![(0, 0); 300],
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    /// The whole `quorate migrate` command
    Quorate,
    /// The same with `--staging queue`
    QuorateQueue,
    /// Two dynamic shovels a queue, through a temporary quorum queue
    Shovels,
    /// No migration: only declares the quorum queues and publishes each message once
    Floor,
}

struct Measurement {
    workload: Workload,
    contender: Contender,
    took: Duration,
    /// The outage, and what Quorate's processes used.
    quorate: Option<(Duration, Usage)>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let (workloads, mut contenders) = (or_all(&arguments.workloads), or_all(&arguments.contenders));
    let binaries = Binaries::release_or(arguments.binaries.as_deref())?;
    let mut cluster = Cluster::start_brokers(&binaries, &Shape::default()).await?;
    if contenders.iter().any(|contender| matches!(contender, Contender::Quorate | Contender::QuorateQueue)) {
        cluster.restore().await?;
    }
    let mut measurements = Vec::new();
    for round in 1..=arguments.rounds {
        for &workload in &workloads {
            for &contender in &contenders {
                let measurement = measure(&mut cluster, workload, contender, !arguments.no_read_back)
                    .await
                    .inspect_err(|_| eprintln!("{}", cluster.log_tails()))?;
                eprintln!("round {round}: {}, {}: {:.2?}", name(workload), name(contender), measurement.took);
                measurements.push(measurement);
            }
        }
        // So that none always inherits the same predecessor's write-ahead log.
        contenders.rotate_left(1);
    }
    let version = cluster.management().get(&["overview"]).await?["rabbitmq_version"].take();
    let cores = std::thread::available_parallelism()?;
    println!("Three RabbitMQ {} nodes on {cores} cores.", version.as_str().unwrap_or("(unknown version)"));
    println!("Medians of {} rounds; memory is the highest peak.\n", arguments.rounds);
    println!("{}", report::table(&measurements));
    Ok(())
}

async fn measure(cluster: &mut Cluster, workload: Workload, contender: Contender, check: bool) -> Result<Measurement> {
    let (host, sizes) = (cluster.vhost().await?, workload.sizes());
    let mut backlogs = match contender {
        Contender::Floor => Backlogs::prepare(host, &sizes).await?,
        _ => Backlogs::load(host, &sizes).await?,
    };
    backlogs.host.synchronised().await?;
    usage::wait_until_idle(cluster).await;

    let meter = Meter::start(cluster);
    let started = Instant::now();
    match contender {
        Contender::Quorate => drop(cluster.migrate(&backlogs.host, &[]).await?.exited(0)?),
        Contender::QuorateQueue => drop(cluster.migrate(&backlogs.host, &["--staging", "queue"]).await?.exited(0)?),
        Contender::Shovels => shovels::migrate(&backlogs, &cluster.nodes).await?,
        Contender::Floor => backlogs.fill(&quorum()).await?,
    }
    let took = started.elapsed();
    let quorate = match contender {
        Contender::Quorate | Contender::QuorateQueue => {
            let usage = meter.stop(cluster);
            Some((outage(&cluster.run_of(&backlogs.host).await?)?, usage))
        }
        Contender::Shovels => None,
        Contender::Floor => backlogs.note_topology().await.map(|()| None)?,
    };

    if check {
        backlogs.expect("quorum").await?;
    }
    backlogs.host.delete().await?;
    Ok(Measurement { workload, contender, took, quorate })
}

fn quorum() -> lapin::types::FieldTable {
    table([("x-queue-type", text("quorum"))])
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    if chosen.is_empty() { T::value_variants() } else { chosen }.to_vec()
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
