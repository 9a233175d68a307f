//! What a trial is made of, drawn from the seed and the trial's number alone.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use quorate_proto::v1::{RunStatus, Step};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::faults::Fault;
use crate::operator::Act;
use crate::report::Moment;

pub const NODES: usize = 3;
const QUEUES: usize = 5;

#[derive(Args)]
pub struct Shares {
    /// The share of trials in which one, two or all RabbitMQ nodes are killed
    #[arg(long, default_value_t = 13, value_name = "PERCENT", value_parser = percent())]
    broker_kills: u32,
    /// The share of trials in which a RabbitMQ node is paused into a partition
    #[arg(long, default_value_t = 5, value_name = "PERCENT", value_parser = percent())]
    partitions: u32,
    /// The share of trials with a careless operator. In the trials that are left, only Quorate's processes are killed
    #[arg(long, default_value_t = 52, value_name = "PERCENT", value_parser = percent())]
    operator: u32,
    /// The share of trials that disturb a rollback, and not a migration
    #[arg(long, default_value_t = 30, value_name = "PERCENT", value_parser = percent())]
    rollbacks: u32,
    /// The share of trials with live publishers and a consumer
    #[arg(long, default_value_t = 50, value_name = "PERCENT", value_parser = percent())]
    clients: u32,
}

fn percent() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(0..=100)
}

impl Shares {
    pub fn validate(&self) -> Result<()> {
        let sum = self.broker_kills + self.partitions + self.operator;
        ensure!(sum <= 100, "--broker-kills, --partitions and --operator add up to {sum}, which is above 100");
        Ok(())
    }
}

impl fmt::Display for Shares {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { broker_kills, partitions, operator, rollbacks, clients } = self;
        write!(formatter, "--broker-kills {broker_kills} --partitions {partitions} --operator {operator} ")?;
        write!(formatter, "--rollbacks {rollbacks} --clients {clients}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Migration,
    Rollback,
}

impl Direction {
    /// The type that the queues have before the run, and the type that is planned.
    pub fn types(self) -> (&'static str, &'static str) {
        match self {
            Self::Migration => ("classic", "quorum"),
            Self::Rollback => ("quorum", "classic"),
        }
    }

    pub fn success(self) -> RunStatus {
        match self {
            Self::Migration => RunStatus::Completed,
            Self::Rollback => RunStatus::RollbackCompleted,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Queues {
    Plain,
    /// Each has a message TTL that no trial outlasts.
    WithTtl,
    /// A further queue moves too, and dead-letters into the largest all the while.
    WithFeeder,
}

/// A fault, which comes `delay` after the run has reached `moment`.
#[derive(Debug)]
pub struct Strike {
    pub moment: Moment,
    pub delay: Duration,
    pub fault: Fault,
}

#[derive(Debug)]
pub struct Trial {
    pub number: u64,
    pub direction: Direction,
    pub staging: &'static str,
    pub early: bool,
    pub queues: Queues,
    /// The message count and body size of each queue.
    pub sizes: Vec<(usize, usize)>,
    pub largest: usize,
    /// The queue that has a live consumer, if the trial has live clients.
    pub consumed: Option<usize>,
    /// Whether the virtual host has limits of its own.
    pub limited: bool,
    /// There is at least one, and only the first can touch the broker.
    pub strikes: Vec<Strike>,
}

impl Trial {
    pub fn draw(seed: u64, number: u64, shares: &Shares) -> Self {
        let random = &mut generator(seed, number);
        let mut sizes: Vec<_> =
            (0..QUEUES).map(|_| (random.random_range(1..200), random.random_range(16..4096))).collect();
        let largest = random.random_range(0..QUEUES);
        sizes[largest] = (random.random_range(400..1200), random.random_range(256..4096));
        sizes[(largest + random.random_range(1..QUEUES)) % QUEUES] = (0, 0);
        let consumed = (largest + random.random_range(1..QUEUES)) % QUEUES;
        let early = random.random_ratio(1, 4);
        let strikes = draw_strikes(random, shares, largest, early);
        // Definitions lift the fence only if they carry a limit.
        let limited = random.random() || matches!(strikes[0].fault, Fault::Operator(Act::Import, _));
        let rollback = random.random_ratio(shares.rollbacks, 100);
        Self {
            number,
            direction: if rollback { Direction::Rollback } else { Direction::Migration },
            staging: pick(random, &["spool", "queue"]),
            early,
            queues: pick(random, &[Queues::Plain, Queues::Plain, Queues::Plain, Queues::WithTtl, Queues::WithFeeder]),
            sizes,
            largest,
            consumed: random.random_ratio(shares.clients, 100).then_some(consumed),
            limited,
            strikes,
        }
    }

    /// The fault that the trial is counted under.
    pub fn fault(&self) -> Fault {
        self.strikes[0].fault
    }

    pub fn options(&self) -> Vec<&'static str> {
        let mut options = vec!["--staging", self.staging];
        if self.early {
            options.extend(["--reopen", "early"]);
        }
        if self.queues == Queues::WithTtl {
            options.extend(["--accept", "message-ttl"]);
        }
        options
    }
}

pub fn generator(seed: u64, number: u64) -> StdRng {
    let mut key = [0; 32];
    key[..16].copy_from_slice(&[seed.to_le_bytes(), number.to_le_bytes()].concat());
    StdRng::from_seed(key)
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

fn draw_strikes(random: &mut StdRng, shares: &Shares, largest: usize, early: bool) -> Vec<Strike> {
    // The largest queue's steps last long enough to be hit in the middle.
    let queue = if random.random_ratio(3, 4) { largest } else { random.random_range(0..QUEUES) };
    let (node, roll) = (random.random_range(0..NODES), random.random_range(0..100));
    let fault = if roll < shares.broker_kills {
        Fault::KillBrokers { first: node, count: pick(random, &[1, 2, NODES, NODES]) }
    } else if roll < shares.broker_kills + shares.partitions {
        Fault::Partition { node, pause_minority: random.random() }
    } else if roll < shares.broker_kills + shares.partitions + shares.operator {
        Fault::Operator(pick(random, &Act::ALL), queue)
    } else {
        draw_kill(random)
    };
    let mut strikes = vec![draw_moment(random, fault, queue, early)];
    if matches!(fault, Fault::KillBrokers { .. }) && random.random_ratio(1, 3) {
        // What a broker has yet to save is most at risk at once, so short delays are the likeliest.
        let delay = Duration::from_secs(3).mul_f64(random.random::<f64>().powi(4));
        return vec![Strike { moment: Moment::End, delay, fault }];
    }
    if random.random_ratio(1, 4) {
        let fault = draw_kill(random);
        strikes.push(draw_moment(random, fault, queue, early));
    }
    strikes
}

fn draw_kill(random: &mut StdRng) -> Fault {
    match random.random_range(0..6) {
        0 | 1 => Fault::KillCoordinator,
        2 => Fault::KillQuorate,
        _ => Fault::KillAgent(random.random_range(0..NODES)),
    }
}

fn draw_moment(random: &mut StdRng, fault: Fault, queue: usize, early: bool) -> Strike {
    let moment = match random.random_range(0..12) {
        0 => Moment::Fencing,
        1 | 2 => Moment::Step(queue, Step::Drain),
        3..=5 => Moment::Step(queue, Step::Swap),
        6..=9 if early => Moment::Reopened,
        6..=9 => Moment::Step(queue, Step::Refill),
        _ => Moment::Step(queue, Step::Release),
    };
    Strike { moment, delay: Duration::from_millis(100).mul_f64(random.random::<f64>().powi(2)), fault }
}

impl fmt::Display for Trial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, direction, staging, queues, .. } = self;
        let early = if self.early { ", early" } else { "" };
        let clients = if self.consumed.is_some() { ", clients" } else { "" };
        write!(formatter, "{number}: {direction:?}, {staging}, {queues:?}{early}{clients}")?;
        self.strikes.iter().try_for_each(|Strike { moment, delay, fault }| {
            write!(formatter, "; {fault} at {moment:?} + {} ms", delay.as_millis())
        })
    }
}
