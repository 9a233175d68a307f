//! The limits of whichever process plans and drives runs.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use quorate_core::planner::Thresholds;
use quorate_engine::clock;
use quorate_engine::coordinator::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits, for serve and with --broker")]
pub struct Limits {
    /// Backlogs up to this size, counting 1 KiB a message, are read in place. Larger ones are consumed
    #[arg(long, default_value_t = ByteSize(Thresholds::default().browse_limit), value_name = "SIZE")]
    browse_limit: ByteSize,
    /// A backlog that is consumed has at most a quarter of this unacknowledged
    #[arg(long, default_value_t = ByteSize(Thresholds::default().memory_budget), value_name = "SIZE")]
    memory_budget: ByteSize,
    /// Block when a node leads more than this many times the average share of a host's mirrored queues [default: only
    /// warn, above 1.6]
    #[arg(long, value_name = "RATIO")]
    max_leader_skew: Option<f64>,
    /// Judge the balance of leaders from this many queues up
    #[arg(long, default_value_t = Thresholds::default().min_queues_for_balance, value_name = "COUNT")]
    min_queues_for_balance: usize,
    /// Block when a node uses more than this much of its memory watermark
    #[arg(long, default_value_t = Thresholds::default().max_memory_percent, value_name = "PERCENT")]
    max_memory_percent: f64,
    /// Disk space that each node must have beyond what the run needs
    #[arg(long, default_value_t = ByteSize(Thresholds::default().disk_headroom), value_name = "SIZE")]
    disk_headroom: ByteSize,
    /// How long a run may make no progress before it puts back what it can and stops
    #[arg(long, default_value = "15m", value_parser = humantime::parse_duration, value_name = "DURATION")]
    stall_deadline: Duration,
}

impl Limits {
    pub fn settings(&self, lease: Duration) -> anyhow::Result<Settings> {
        let sensible = Duration::from_secs(1)..=Duration::from_secs(365 * 24 * 3600);
        ensure!(self.max_leader_skew.is_none_or(|skew| skew >= 1.0), "--max-leader-skew must be at least 1");
        ensure!(self.max_memory_percent >= 0.0, "--max-memory-percent must be at least 0");
        ensure!(sensible.contains(&lease), "--lease must be between a second and a year");
        ensure!(sensible.contains(&self.stall_deadline), "--stall-deadline must be between a second and a year");
        let thresholds = Thresholds {
            browse_limit: self.browse_limit.0,
            memory_budget: self.memory_budget.0,
            max_leader_skew: self.max_leader_skew,
            min_queues_for_balance: self.min_queues_for_balance,
            max_memory_percent: self.max_memory_percent,
            disk_headroom: self.disk_headroom.0,
            admitted: false,
        };
        Ok(Settings { thresholds, lease, stall_deadline: self.stall_deadline, clock: clock::now })
    }
}
