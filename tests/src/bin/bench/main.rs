//! Times Quorate, the two-shovel procedure and the floor, side by side on one cluster.

mod agentless;
mod outage;
mod profile;
mod report;
mod shovels;
mod usage;
mod workloads;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use agentless::Agentless;
use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use profile::{Profile, Recording};
use quorate_proto::v1::{CheckRequest, Options, Selection, Staging};
use quorate_tests::{Backlogs, Binaries, Cluster, IMPERSONATOR, Shape, Vhost, be_patient_for, outage, table, text};
use usage::{Meter, Usage};
use workloads::{Case, Workload};

const LONGEST_MEASUREMENT: Duration = Duration::from_secs(1800);

/// Times Quorate, the two-shovel procedure and the floor, side by side on one three-node cluster.
#[derive(Parser)]
struct Arguments {
    /// What to measure
    #[arg(value_enum, default_value = "standard")]
    suite: Suite,
    /// Separated by commas [default: the suite's]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Separated by commas [default: the suite's]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Sizes of each workload, in percent, separated by commas [default: the suite's]
    #[arg(long, value_delimiter = ',')]
    percent: Vec<usize>,
    /// The outage suite's backlogs, in MiB
    #[arg(long, value_delimiter = ',', default_value = "205,2048")]
    backlogs: Vec<usize>,
    /// Where the outage suite writes its chart, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Delay everything between nodes, and between agents, by so many milliseconds each way
    #[arg(long, default_value_t = 0, value_name = "MS")]
    delay_ms: u64,
    /// The round trip between the command and the broker, for `broker-far`
    #[arg(long, default_value_t = 20, value_name = "MS")]
    round_trip_ms: u64,
    /// TLS between the nodes, to the management API, and between Quorate's parts
    #[arg(long)]
    tls: bool,
    /// Sample the whole machine with perf during each measurement, and keep the recordings here
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
    /// Give a quarter of the messages a routing key other than their queue's name
    #[arg(long)]
    other_keys: bool,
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
enum Suite {
    /// The five workloads that the headline figures come from, with every contender
    Standard,
    /// Other shapes of backlog, beside the shovels and the floor
    Shapes,
    /// Very large workloads and a tenth of each, beside the floor
    Scale,
    /// The outage that reconnecting clients feel, with and without `--reopen early`
    Outage,
}

impl Suite {
    fn defaults(self) -> (&'static [Workload], &'static [usize], &'static [Contender]) {
        use Contender::*;
        match self {
            Self::Standard => {
                (&Workload::STANDARD, &[100], &[Quorate, QuorateQueue, Broker, BrokerSpool, Shovels, Floor])
            }
            Self::Shapes => (&Workload::SHAPES, &[100], &[Quorate, Shovels, Floor]),
            Self::Scale => (&Workload::SCALE, &[10, 100], &[Quorate, Floor]),
            Self::Outage => (&[], &[], &[Quorate]),
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    /// The whole `quorate migrate` command
    Quorate,
    /// The same with `--staging queue`
    QuorateQueue,
    /// `quorate migrate --broker`, which uses no agent
    Broker,
    /// The same with `--staging spool`
    BrokerSpool,
    /// `quorate migrate --broker` over a slow link
    BrokerFar,
    /// Two dynamic shovels a queue, through a temporary quorum queue
    Shovels,
    /// No migration: only declares the quorum queues and publishes each message once
    Floor,
}

struct Measurement {
    case: Case,
    contender: Contender,
    took: Duration,
    /// Broker alarms that fired meanwhile.
    alarms: usize,
    quorate: Option<Observed>,
    /// The peak of `quorate --broker`, in MiB.
    command_memory: Option<f64>,
    profile: Option<Profile>,
}

#[derive(Clone, Copy)]
struct Observed {
    outage: Duration,
    /// The plan's estimate of the outage.
    estimate: Duration,
    usage: Usage,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let binaries = Binaries::release_or(arguments.binaries.as_deref())?;
    let (delay, profiled) = (Duration::from_millis(arguments.delay_ms), arguments.profile.is_some());
    let shape = Shape { delay, tls: arguments.tls, profiled, ..Shape::default() };
    be_patient_for(LONGEST_MEASUREMENT);
    let mut cluster = Cluster::start(&binaries, &shape).await?;
    let tables = run(&mut cluster, &arguments).await.inspect_err(|_| eprintln!("{}", cluster.log_tails()))?;
    let version = cluster.management().get(&["overview"]).await?["rabbitmq_version"].take();
    let cores = std::thread::available_parallelism()?;
    println!("Three RabbitMQ {} nodes on {cores} cores.\n{tables}", version.as_str().unwrap_or("(unknown version)"));
    Ok(())
}

async fn run(cluster: &mut Cluster, arguments: &Arguments) -> Result<String> {
    if arguments.suite == Suite::Outage {
        let points = outage::measure(cluster, &arguments.backlogs, !arguments.no_read_back).await?;
        if let Some(file) = &arguments.chart {
            std::fs::write(file, outage::chart(&points)?)?;
        }
        return Ok(format!("\n{}", outage::table(&points)));
    }
    let (workloads, percents, contenders) = arguments.suite.defaults();
    let (percents, mut contenders) = (or(&arguments.percent, percents), or(&arguments.contenders, contenders));
    let cases = or(&arguments.workloads, workloads).into_iter();
    let cases: Vec<_> =
        cases.flat_map(|workload| percents.iter().map(move |&percent| Case { workload, percent })).collect();
    let agentless = Agentless::new(cluster, Duration::from_millis(arguments.round_trip_ms)).await?;
    let mut measurements = Vec::new();
    for round in 1..=arguments.rounds {
        for &case in &cases {
            for &contender in &contenders {
                let measurement = measure(cluster, &agentless, case, contender, arguments).await?;
                eprintln!("round {round}: {}, {}: {:.2?}", case.name(), name(contender), measurement.took);
                measurements.push(measurement);
            }
        }
        // So that none always inherits the same predecessor's write-ahead log.
        contenders.rotate_left(1);
    }
    let method = format!("Medians of {} rounds; memory is the highest peak.", arguments.rounds);
    let mut tables = format!("{method}\n\n{}", report::table(&cases, &measurements));
    if arguments.profile.is_some() {
        let profiles =
            measurements.iter().filter_map(|it| Some(([it.case.name(), name(it.contender)], it.profile.as_ref()?)));
        tables += &format!("\n\n{}", profile::table(profiles));
    }
    Ok(tables)
}

async fn measure(
    cluster: &mut Cluster,
    agentless: &Agentless,
    case: Case,
    contender: Contender,
    arguments: &Arguments,
) -> Result<Measurement> {
    let mut backlogs = Backlogs::prepare(cluster.vhost().await?, &case.sizes()).await?;
    backlogs.queues.iter_mut().for_each(|backlog| backlog.extra_bindings = case.extra_bindings());
    backlogs.queues.iter_mut().for_each(|backlog| case.shape(&mut backlog.messages));
    if arguments.other_keys {
        backlogs.queues.iter_mut().for_each(|backlog| backlog.key_last_quarter());
    }
    if contender != Contender::Floor {
        backlogs.fill(&case.arguments()).await?;
        backlogs.note_topology().await?;
        backlogs.host.synchronised().await?;
    }
    let staged = |staging: Staging| Options { staging: staging.into(), ..Options::default() };
    let estimate = match contender {
        Contender::Quorate => Some(estimate(cluster, &backlogs.host, staged(Staging::Spool)).await?),
        Contender::QuorateQueue => Some(estimate(cluster, &backlogs.host, staged(Staging::Queue)).await?),
        _ => None,
    };
    backlogs.host.admit(IMPERSONATOR).await?;
    usage::wait_until_idle(cluster).await;

    let record = |directory| Recording::start(directory, &format!("{}-{}", case.name(), name(contender)));
    let recording = arguments.profile.as_deref().map(record).transpose()?;
    let (meter, alarms) = (Meter::start(cluster), usage::alarms(cluster));
    let (started, mut command_memory) = (Instant::now(), None);
    match contender {
        Contender::Quorate => drop(cluster.migrate(&backlogs.host, &[]).await?.exited(0)?),
        Contender::QuorateQueue => drop(cluster.migrate(&backlogs.host, &["--staging", "queue"]).await?.exited(0)?),
        Contender::Broker => command_memory = agentless.migrate(&backlogs.host, "queue").await?,
        Contender::BrokerSpool => command_memory = agentless.migrate(&backlogs.host, "spool").await?,
        Contender::BrokerFar => command_memory = agentless.migrate_from_afar(&backlogs.host).await?,
        Contender::Shovels => shovels::migrate(&backlogs, &cluster.nodes).await?,
        Contender::Floor => backlogs.fill(&quorum()).await?,
    }
    let (took, usage, alarms) = (started.elapsed(), meter.stop(cluster), usage::alarms(cluster) - alarms);
    let profile = recording.map(Recording::stop).transpose()?;
    let quorate = match estimate {
        Some(estimate) => Some(Observed { outage: outage(&cluster.run_of(&backlogs.host).await?)?, estimate, usage }),
        None => None,
    };

    // A shovel gives each message its queue's name as its key.
    let altered = contender == Contender::Shovels && arguments.other_keys;
    if !(arguments.no_read_back || altered || contender == Contender::Floor) {
        backlogs.expect("quorum").await?;
    }
    backlogs.host.delete().await?;
    Ok(Measurement { case, contender, took, alarms, quorate, command_memory, profile })
}

async fn estimate(cluster: &Cluster, host: &Vhost, options: Options) -> Result<Duration> {
    let request = CheckRequest {
        selection: Some(Selection { vhosts: vec![host.name.clone()], all_vhosts: false }),
        options: Some(options),
    };
    let plan = cluster.api()?.check(request).await?.into_inner().plans.pop().context("there is no plan")?;
    Ok(plan.estimated_outage.context("the plan has no estimate")?.try_into()?)
}

fn quorum() -> lapin::types::FieldTable {
    table([("x-queue-type", text("quorum"))])
}

fn or<T: Clone>(chosen: &[T], default: &[T]) -> Vec<T> {
    if chosen.is_empty() { default } else { chosen }.to_vec()
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}
