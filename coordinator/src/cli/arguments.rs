//! Commands and their options.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use quorate_proto::v1::{BatchOrder, DefaultQueueType, Fence, Options, Reopen, Selection, SnapshotKind, Staging};
use quorate_service::settings::BrokerLogin;
use quorate_service::transport::SecurityArgs;

use super::certificates::CertificateArgs;
use super::output::Failure;
use crate::agentless::BrokerArgs;
use crate::limits::Limits;

const EXIT_CODES: &str = "\
Exit codes:
  0  Ready, or completed
  1  Could not ask: unreachable, unauthenticated, unreadable file
  2  Wrong usage
  3  Blocked by findings; no queue changed
  4  The run failed or was interrupted";

/// Turns RabbitMQ's mirrored classic queues into quorum queues, in place
#[derive(Parser)]
#[command(name = "quorate", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run the coordinator
    Serve(Box<crate::serve::ServeArgs>),
    /// Show each node's disk, memory, alarms and readiness
    Nodes(ClientArgs),
    /// Show findings and the plan. Changes nothing
    Check(CheckArgs),
    /// Migrate virtual hosts, one after another, and follow the runs
    Migrate(MigrateArgs),
    /// Show a run
    Status(WaitArgs),
    /// List runs, newest first
    List(ClientArgs),
    /// Finish the queues in flight, skip the rest and reopen
    Interrupt(WaitArgs),
    /// Continue a run that failed, was interrupted or lost its command
    Resume(ResumeArgs),
    /// Turn a run's queues back into classic queues, with their messages
    Rollback(RollbackArgs),
    /// Make a CA and certificates for mutual TLS
    Certificates(CertificateArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct ClientArgs {
    /// The coordinator's address [default: http://127.0.0.1:7300]
    #[arg(long, env = "QUORATE_COORDINATOR", value_name = "URL")]
    pub coordinator: Option<String>,
    #[command(flatten)]
    pub broker: BrokerArgs,
    #[command(flatten)]
    pub login: BrokerLogin,
    #[command(flatten)]
    pub security: SecurityArgs,
    #[command(flatten)]
    pub limits: Limits,
}

impl ClientArgs {
    /// With --broker this process is all that drives the run.
    pub fn allow_detach(&self, detach: bool) -> Result<(), Failure> {
        match detach && self.broker.broker.is_some() {
            true => Err(Failure::usage("--detach needs a coordinator: with --broker the run stops with this command")),
            false => Ok(()),
        }
    }
}

#[derive(Args)]
pub struct CheckArgs {
    /// Plan from a definitions export, with no cluster and no coordinator
    #[arg(long, value_name = "FILE")]
    pub definitions: Option<PathBuf>,
    #[command(flatten)]
    pub plan: PlanArgs,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Args)]
pub struct MigrateArgs {
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Return once the run is accepted
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub plan: PlanArgs,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Args)]
pub struct RunArgs {
    /// The run [default: the latest]
    #[arg(default_value = "", hide_default_value = true)]
    pub id: String,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Args)]
pub struct WaitArgs {
    /// Follow the run to its end, across restarts, and exit as migrate would
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// Give up on a lost node, and use the other spool copies (repeatable)
    #[arg(long, value_name = "NAME")]
    pub without_node: Vec<String>,
    /// Give up the messages of every stage that the stopped run could not put back
    #[arg(long)]
    pub discard_stages: bool,
    /// Go ahead despite a finding with this code too (repeatable)
    #[arg(long, value_name = "CODE")]
    pub accept: Vec<String>,
    /// Return once the request is accepted
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct RollbackArgs {
    /// Go ahead despite a finding with this code too (repeatable)
    #[arg(long, value_name = "CODE")]
    pub accept: Vec<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// Return once the request is accepted
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct PlanArgs {
    /// A virtual host to migrate (repeatable)
    #[arg(long, value_name = "NAME", conflicts_with = "all_vhosts")]
    pub vhost: Vec<String>,
    /// Every virtual host
    #[arg(long)]
    pub all_vhosts: bool,
    /// Only this queue (repeatable)
    #[arg(long, value_name = "NAME")]
    queue: Vec<String>,
    /// At most this many queues of each host [default: all]
    #[arg(long, value_name = "N")]
    batch_size: Option<u32>,
    /// Which queues a batch takes [default: smallest-first]
    #[arg(long, value_name = "ORDER", value_parser = choice(&[
        ("smallest-first", BatchOrder::SmallestFirst), ("largest-first", BatchOrder::LargestFirst)]))]
    batch_order: Option<i32>,
    /// Leave queues with a blocking finding classic, and migrate the rest
    #[arg(long)]
    skip_unsuitable: bool,
    /// Also take durable classic queues that no policy mirrors (implied on RabbitMQ 4)
    #[arg(long)]
    include_unmirrored: bool,
    /// Go ahead despite one kind of queue finding, such as message-ttl (repeatable)
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    accept: Vec<String>,
    /// The unexplained count difference allowed for each queue. Giving it admits queues with a message TTL
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    tolerance: Option<f64>,
    /// The host's default queue type afterwards [default: classic, where the host has none]
    #[arg(long, value_name = "TYPE", value_parser = choice(&[
        ("classic", DefaultQueueType::Classic), ("quorum", DefaultQueueType::Quorum), ("keep", DefaultQueueType::Keep)]))]
    set_default_queue_type: Option<i32>,
    /// Where messages wait: in files, or in a temporary quorum queue [default: spool, and queue with --broker]
    #[arg(long, value_parser = choice(&[("spool", Staging::Spool), ("queue", Staging::Queue)]))]
    staging: Option<i32>,
    /// Whose clients are kept out meanwhile [default: vhost]
    #[arg(long, value_parser = choice(&[("vhost", Fence::Vhost), ("broker", Fence::Broker)]))]
    fence: Option<i32>,
    /// Snapshot each node's data before any queue changes [default: none]
    #[arg(long, value_name = "KIND", value_parser = choice(&[
        ("none", SnapshotKind::None), ("ebs", SnapshotKind::Ebs), ("command", SnapshotKind::Command)]))]
    snapshot: Option<i32>,
    /// Keep the snapshots after a successful run
    #[arg(long)]
    keep_snapshots: bool,
    /// Let clients back in after the refill, or early: new messages may then overtake the backlog [default: after]
    #[arg(long, value_name = "WHEN", value_parser = choice(&[("after", Reopen::After), ("early", Reopen::Early)]))]
    reopen: Option<i32>,
    /// Start no queue that is not expected to finish within this much outage, such as 90s or 5m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_outage: Option<Duration>,
    /// Write the companion policies, if any are needed, to a definitions file
    #[arg(long, value_name = "FILE")]
    pub write_policies: Option<PathBuf>,
}

/// Parses one of the named values of a generated enum.
fn choice<E: Copy + Into<i32>>(choices: &[(&'static str, E)]) -> impl TypedValueParser<Value = i32> + use<E> {
    let numbers: Vec<(&str, i32)> = choices.iter().map(|&(name, value)| (name, value.into())).collect();
    PossibleValuesParser::new(numbers.iter().map(|(name, _)| *name))
        .map(move |given| numbers.iter().find(|(name, _)| *name == given).map_or(0, |(_, number)| *number))
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("give a number from 0 to 100, such as 0.5")
}

impl PlanArgs {
    pub fn selection(&self) -> Result<Selection, Failure> {
        match (self.all_vhosts, self.vhost.as_slice()) {
            (true, _) => Ok(Selection { vhosts: Vec::new(), all_vhosts: true }),
            (false, []) => Err(Failure::usage("name a virtual host with --vhost, or give --all-vhosts")),
            (false, vhosts) => Ok(Selection { vhosts: vhosts.to_vec(), all_vhosts: false }),
        }
    }

    pub fn options(&self) -> Options {
        Options {
            queues: self.queue.clone(),
            batch_size: self.batch_size.unwrap_or_default(),
            batch_order: self.batch_order.unwrap_or_default(),
            skip_unsuitable: self.skip_unsuitable,
            include_unmirrored: self.include_unmirrored,
            accept: self.accept.clone(),
            tolerance: self.tolerance,
            default_queue_type: self.set_default_queue_type.unwrap_or_default(),
            staging: self.staging.unwrap_or_default(),
            fence: self.fence.unwrap_or_default(),
            snapshot: self.snapshot.unwrap_or_default(),
            keep_snapshots: self.keep_snapshots,
            reopen: self.reopen.unwrap_or_default(),
            max_outage: self.max_outage.map(Into::into),
        }
    }
}
