//! What has happened in a trial.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::mishaps::Mishap;
use crate::clock;

/// How often each thing happened, by heading.
pub type Tally = BTreeMap<(&'static str, String), u64>;

#[derive(Default)]
pub struct Record {
    /// Each with the queue that it was aimed at.
    pub mishaps: Vec<(Mishap, String)>,
    /// Those on which a command was not refused.
    pub agents_used_by_hand: BTreeSet<usize>,
    pub was_cut_short_by_hand: bool,
    /// Whether the operator has given up a stage.
    pub has_discarded: bool,
    pub tally: Tally,
    /// None unless it is wanted.
    pub trace: Option<Vec<String>>,
}

impl Record {
    pub fn count(&mut self, heading: &'static str, what: impl Display) {
        *self.tally.entry((heading, what.to_string())).or_default() += 1;
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>6} {}", clock::now_ms() - clock::DAWN_MS, line()));
        }
    }

    pub fn any(&self, is_meant: impl Fn(Mishap) -> bool) -> bool {
        self.mishaps.iter().any(|&(mishap, _)| is_meant(mishap))
    }

    pub fn has(&self, mishap: Mishap) -> bool {
        self.any(|struck| struck == mishap)
    }

    pub fn has_hit(&self, queue: &str, mishaps: &[Mishap]) -> bool {
        self.mishaps.iter().any(|(mishap, target)| target == queue && mishaps.contains(mishap))
    }

    pub fn has_deleted(&self, queue: &str) -> bool {
        self.has_hit(queue, &[Mishap::OperatorDeletes, Mishap::OperatorRedeclares])
    }
}
