//! A run as the coordinator's API gave it, once it is known to have its figures.

use std::ops::Deref;

use pbjson_types::Duration;
use quorate_proto::v1::{Run, RunCounts};
use serde::{Serialize, Serializer};
use tonic::Status;

/// Reads as the run, but for the fields that every run has.
#[derive(Debug)]
pub struct CheckedRun {
    run: Run,
    pub counts: RunCounts,
    pub outage: Duration,
    /// Once a rollback was asked for: the counts and the outage of the migration itself.
    pub migration: Option<(RunCounts, Duration)>,
}

impl CheckedRun {
    /// The run that a reply must hold.
    pub fn required(run: Option<Run>) -> Result<Self, Status> {
        run.ok_or_else(|| Status::internal("the coordinator's reply holds no run"))?.try_into()
    }

    pub fn all(runs: impl IntoIterator<Item = Run>) -> Result<Vec<Self>, Status> {
        runs.into_iter().map(Self::try_from).collect()
    }
}

impl TryFrom<Run> for CheckedRun {
    type Error = Status;

    fn try_from(run: Run) -> Result<Self, Status> {
        let lacking = || Status::internal(format!("the coordinator gave no figures for run {}", run.id));
        let (counts, outage) = run.counts.zip(run.outage).ok_or_else(lacking)?;
        let migration = run.migration.as_ref().map(|past| past.counts.zip(past.outage).ok_or_else(lacking));
        Ok(Self { counts, outage, migration: migration.transpose()?, run })
    }
}

impl Deref for CheckedRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Serialize for CheckedRun {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.run.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_figures_are_not_read_as_zero() {
        let run = Run { counts: Some(Default::default()), outage: Some(Default::default()), ..Run::default() };
        assert!(CheckedRun::try_from(run.clone()).is_ok());
        assert!(CheckedRun::try_from(Run { counts: None, ..run.clone() }).is_err());
        assert!(CheckedRun::try_from(Run { migration: Some(Default::default()), ..run }).is_err());
        assert!(CheckedRun::required(None).is_err());
    }
}
