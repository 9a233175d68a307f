//! Many seeds' trials, and what they add up to.

use std::fmt;
use std::ops::Range;
use std::sync::Mutex;

use crate::lock;
use crate::trial::{self, Mishap, Tally};

#[derive(Default)]
pub struct Campaign {
    pub trials: u64,
    /// By seed.
    pub failures: Vec<(u64, String)>,
    pub tally: Tally,
}

impl Campaign {
    /// Each trial has one thread, and as many run at once as there are cores.
    pub fn run(seeds: Range<u64>) -> Self {
        let (seeds, campaign) = (Mutex::new(seeds), Mutex::new(Self::default()));
        let work = || {
            while let Some(seed) = { lock(&seeds).next() } {
                let trial = trial::run(seed, false);
                let mut campaign = lock(&campaign);
                campaign.trials += 1;
                campaign.failures.extend(trial.verdict.err().map(|why| (seed, why)));
                trial.tally.into_iter().for_each(|(what, count)| *campaign.tally.entry(what).or_default() += count);
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        let mut campaign = std::mem::take(&mut *lock(&campaign));
        campaign.failures.sort();
        campaign
    }

    /// The faults that never struck and the ends that no run came to. With any, passing proves little.
    pub fn gaps(&self) -> Vec<String> {
        let faults = Mishap::all().into_iter().map(|mishap| ("Faults", format!("{mishap:?}")));
        let stops = ["Completed", "Failed", "Interrupted", "RollbackPending", "RollbackCompleted"];
        let wanted = faults.chain(stops.map(|status| ("Stops", status.into())));
        wanted.filter(|what| !self.tally.contains_key(what)).map(|(_, what)| what).collect()
    }
}

impl fmt::Display for Campaign {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.tally.iter().collect();
        for group in counts.chunk_by(|((one, _), _), ((other, _), _)| one == other) {
            let counted: Vec<_> = group.iter().map(|((_, what), count)| format!("{what} {count}")).collect();
            writeln!(out, "{}: {}\n", group[0].0.0, counted.join(", "))?;
        }
        for (seed, why) in &self.failures {
            writeln!(out, "Seed {seed}: {why}")?;
        }
        if let Some((seed, _)) = self.failures.first() {
            writeln!(out, "\nTo replay one: cargo run --profile simulation -p quorate-simulator -- --trace {seed}")?;
        }
        write!(out, "{} of {} trials failed", self.failures.len(), self.trials)
    }
}
