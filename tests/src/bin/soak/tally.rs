//! The summary of a soak.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use quorate_proto::v1::Phase;
use tabled::builder::Builder;
use tabled::settings::Style;

use crate::attempt::History;
use crate::report::Moment;
use crate::trial::Trial;

#[derive(Default)]
struct Row {
    trials: u32,
    hit: u32,
    resumed: u32,
    wrong: u32,
    took: Duration,
}

pub struct Tally {
    /// The trials that a fault hit, or that went wrong without one.
    pub counted: usize,
    /// The numbers of the trials that went wrong.
    pub failures: Vec<u64>,
    started: Instant,
    faults: BTreeMap<String, Row>,
    phases: BTreeMap<Phase, usize>,
    read: usize,
    repeated: usize,
}

impl Tally {
    pub fn new() -> Self {
        let (faults, phases) = Default::default();
        Self { counted: 0, failures: Vec::new(), started: Instant::now(), faults, phases, read: 0, repeated: 0 }
    }

    pub fn add(&mut self, trial: &Trial, history: &History, took: Duration, passed: bool) {
        let hit = !history.hits.is_empty();
        let when = if matches!(trial.strikes[0].moment, Moment::End) { ", after the end" } else { "" };
        let row = self.faults.entry(format!("{}{when}", trial.fault())).or_default();
        row.trials += 1;
        row.hit += u32::from(hit);
        row.resumed += u32::from(history.failed.is_some());
        row.wrong += u32::from(!passed);
        row.took += took;
        self.counted += usize::from(hit || !passed);
        self.failures.extend((!passed).then_some(trial.number));
        history.hits.iter().for_each(|&phase| *self.phases.entry(phase).or_default() += 1);
        self.read += history.read.0;
        self.repeated += history.read.1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Builder::new();
        table.push_record(["First fault", "Trials", "Hit", "Needed a resume", "Went wrong", "Mean time"]);
        for (fault, row) in &self.faults {
            let counts = [row.trials, row.hit, row.resumed, row.wrong].map(|count| count.to_string());
            let mean = format!("{:.1?}", row.took / row.trials);
            table.push_record([fault.clone()].into_iter().chain(counts).chain([mean]));
        }
        writeln!(formatter, "{}", table.build().with(Style::markdown()))?;
        writeln!(formatter, "Faults by phase: {:?}", self.phases)?;
        let trials: u32 = self.faults.values().map(|row| row.trials).sum();
        let (took, read, repeated) = (self.started.elapsed(), self.read, self.repeated);
        writeln!(formatter, "{trials} trials in {took:.0?}: {read} messages read back, {repeated} of them repeats")
    }
}
