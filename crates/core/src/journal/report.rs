//! A run's state as its users see it.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use pbjson_types::Timestamp;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{
    Entry, Finding, Marker, Migration, Phase, QueueProgress, QueueStatus, Run, RunCounts, RunStatus, Severity, Step,
};

use super::{Direction, MoveState, Pass, RunState};
use crate::model::{Backlog, MoveRules};

impl RunState {
    /// The latest word on each queue, over all passes in the run's present direction.
    pub fn queues(&self) -> Vec<QueueProgress> {
        self.queues_going(self.direction())
    }

    fn passes_going(&self, direction: Direction) -> impl DoubleEndedIterator<Item = &Pass> {
        self.passes.iter().filter(move |pass| pass.direction == direction)
    }

    fn queues_going(&self, direction: Direction) -> Vec<QueueProgress> {
        let mut seen = HashSet::new();
        let mut queues = Vec::new();
        for (age, pass) in self.passes_going(direction).rev().enumerate() {
            let moves = pass.moves.iter().filter(|state| !(state.plan.is_rebuild() && state.skipped.is_some()));
            queues.extend(moves.filter(|state| seen.insert(&state.plan.queue)).map(|state| {
                let mut queue = state.progress();
                // What an earlier pass repeated is still in the queue.
                let in_each_pass = self.passes_going(direction).filter_map(|pass| pass.get(&state.plan.queue));
                queue.possibly_repeated_messages = in_each_pass.map(MoveState::repeats).sum();
                // A later pass takes every queue that is still there to move.
                if age > 0 && queue.status() == QueueStatus::Failed && !state.has_moved() {
                    queue.status = QueueStatus::Skipped.into();
                    queue.error = format!("a later check found nothing to move; before that, {}", queue.error);
                }
                queue
            }));
            queues.extend(pass.work.skipped.iter().filter(|(name, _)| seen.insert(name)).map(|(name, reason)| {
                let backlog = pass.skipped_backlogs.get(name).copied().unwrap_or_default();
                QueueProgress {
                    name: name.clone(),
                    status: QueueStatus::Skipped.into(),
                    messages: backlog.messages(),
                    bytes: backlog.bytes(),
                    error: reason.clone(),
                    unsuitable: true,
                    ..QueueProgress::default()
                }
            }));
        }
        queues
    }

    pub fn report(&self, queues: &[QueueProgress], now: Timestamp) -> Run {
        let outage: Duration = self.passes.iter().map(|pass| pass.outage(now)).sum();
        let rolling_back = self.direction() == Direction::Back;
        Run {
            id: self.id().into(),
            vhost: self.started.vhost.clone(),
            status: self.status().into(),
            phase: self.phase().into(),
            options: Some(self.options.clone()),
            started_at: self.started_at,
            completed_at: self.stopped.as_ref().and_then(|(_, at)| *at),
            outage: Some(outage.into()),
            fenced: self.passes.last().is_some_and(|pass| pass.is_fenced()),
            rolling_back,
            counts: Some(count(queues)),
            waiting_for: String::new(),
            error: self.stopped.as_ref().map(|(stopped, _)| stopped.error.clone()).unwrap_or_default(),
            blockers: self.halted.as_ref().map(|halted| halted.blockers.clone()).unwrap_or_default(),
            next_command: if self.is_worth_resuming() {
                format!("quorate resume {}", self.id())
            } else {
                String::new()
            },
            verified: verified(queues),
            snapshots: self.snapshots.clone(),
            actions: self.actions.clone(),
            warnings: self.warnings(),
            kept_stages: self.kept_stages(),
            migration: rolling_back.then(|| self.migration(now)),
            migrated_queues: self.migrated().len() as u32,
        }
    }

    fn is_worth_resuming(&self) -> bool {
        match self.status() {
            RunStatus::Interrupted | RunStatus::RollbackPending => true,
            // A resume changes nothing about a queue that moved and was then found to differ.
            RunStatus::Failed => {
                let mut failures = self.failures().peekable();
                self.passes.last().is_none_or(|pass| pass.cut_short)
                    || failures.peek().is_none()
                    || failures.any(|(state, _)| !state.has_moved())
            }
            _ => false,
        }
    }

    fn migration(&self, now: Timestamp) -> Migration {
        let queues = self.queues_going(Direction::Forward);
        let outage: Duration = self.passes_going(Direction::Forward).map(|pass| pass.outage(now)).sum();
        Migration {
            counts: Some(count(&queues)),
            outage: Some(outage.into()),
            completed_at: self.migration_stopped_at,
            verified: verified(&queues),
        }
    }

    fn warnings(&self) -> Vec<Finding> {
        let mut codes = HashSet::new();
        let planned = self.passes_going(self.direction()).flat_map(|pass| &pass.warnings);
        let breach = self.passes_going(self.direction()).any(|pass| pass.breached).then(|| Finding {
            code: "fence-lifted".into(),
            severity: Severity::Warning.into(),
            summary: "The connection limit was changed from outside during the run, so clients may have used queues \
                      in mid-move."
                .into(),
            remedy: "Leave the virtual host's limits alone, and import no definitions, while a run is active.".into(),
            ..Finding::default()
        });
        planned.filter(|finding| codes.insert(&finding.code)).cloned().chain(breach).collect()
    }

    fn phase(&self) -> Phase {
        match self.open_pass() {
            _ if self.stopped.is_some() => Phase::Finished,
            None if self.wanted.is_none() => Phase::Reopening,
            Some(pass) if pass.reopened_at.is_some() => Phase::Refilling,
            Some(pass) if pass.reopening => Phase::Reopening,
            Some(pass) if pass.planned => Phase::Moving,
            Some(pass) if pass.fenced_at.is_some() => Phase::Fencing,
            _ => Phase::Preparing,
        }
    }
}

fn count(queues: &[QueueProgress]) -> RunCounts {
    let mut counts = RunCounts::default();
    for queue in queues.iter().filter(|queue| !queue.rebuilt) {
        counts.queues += 1;
        counts.completed_queues += u32::from(queue.status() == QueueStatus::Completed);
        counts.skipped_queues += u32::from(queue.status() == QueueStatus::Skipped);
        counts.failed_queues += u32::from(queue.status() == QueueStatus::Failed);
    }
    for queue in queues.iter().filter(|queue| !queue.unsuitable) {
        counts.messages += queue.messages;
        counts.bytes += queue.bytes;
        counts.drained_messages += queue.drained_messages;
        counts.confirmed_messages += queue.confirmed_messages;
        counts.expired_messages += queue.expired_messages;
        counts.possibly_repeated_messages += queue.possibly_repeated_messages;
    }
    counts
}

fn verified(queues: &[QueueProgress]) -> Vec<String> {
    let completed: Vec<_> = queues.iter().filter(|queue| queue.status() == QueueStatus::Completed).collect();
    let agreed = || completed.iter().flat_map(|queue| &queue.comparisons).filter(|comparison| comparison.agrees);
    let subjects: BTreeSet<_> = agreed().map(|comparison| &comparison.subject).collect();
    let describe = |subject: &String| match agreed().filter(|comparison| comparison.subject == *subject).count() {
        all if all == completed.len() => subject.clone(),
        some => format!("{subject} ({some} of {} queues)", completed.len()),
    };
    subjects.into_iter().map(describe).collect()
}

impl MoveState {
    fn repeats(&self) -> u64 {
        self.possibly_repeated + self.manifest.possibly_repeated
    }

    fn progress(&self) -> QueueProgress {
        let failure = self.failure();
        let status = match () {
            _ if self.skipped.is_some() => QueueStatus::Skipped,
            _ if self.started_at.is_none() => QueueStatus::Pending,
            _ if !self.has_settled() => QueueStatus::InProgress,
            _ if failure.is_some() => QueueStatus::Failed,
            _ => QueueStatus::Completed,
        };
        let drained = self.manifest.messages();
        QueueProgress {
            name: self.plan.queue.clone(),
            status: status.into(),
            step: self.next.filter(|_| status == QueueStatus::InProgress).unwrap_or(Step::Unspecified).into(),
            node: self.plan.target_node.clone(),
            messages: self.plan.messages.max(drained),
            bytes: self.plan.bytes.max(self.manifest.bytes),
            drained_messages: drained,
            confirmed_messages: self.confirmed,
            expired_messages: self.expired,
            possibly_repeated_messages: self.repeats(),
            started_at: self.started_at,
            completed_at: self.completed_at,
            error: failure.or_else(|| self.skipped.clone()).unwrap_or_default(),
            rebuilt: self.plan.is_rebuild(),
            comparisons: self.audit.comparisons.clone(),
            unsuitable: false,
        }
    }
}

/// One line for an operator who reads the journal with `sqlite3`.
pub fn summary(entry: &Entry) -> String {
    let Some(event) = &entry.event else { return String::new() };
    match event {
        Event::Started(started) => format!("started on {:?} by {}", started.vhost, started.actor),
        Event::Leased(leased) => format!("leased by coordinator {}", leased.coordinator),
        Event::Prepared(prepared) => format!("prepared; {:?}", prepared.limits.unwrap_or_default()),
        Event::Limits(limits) => format!("{limits:?}"),
        Event::Marker(marker) => format!("{:?}", Marker::try_from(*marker).unwrap_or_default()),
        Event::Planned(work) => format!("planned {} moves", work.moves.len()),
        Event::Snapshot(snapshot) => format!("{snapshot:?}"),
        Event::Halted(halted) => format!("halted: {}", halted.reason),
        Event::Stopped(stopped) => format!("stopped: {:?} {}", stopped.status(), stopped.error),
        Event::Command(command) => format!("{:?} by {}", command.verb(), command.actor),
        Event::Queue(event) => match &event.kind {
            Some(Kind::Begun(step)) => {
                format!("{:?}: {:?} begun", event.queue, Step::try_from(*step).unwrap_or_default())
            }
            Some(Kind::Done(outcome)) => format!("{:?}: {:?} done", event.queue, outcome.step()),
            Some(Kind::Audited(_)) => format!("{:?}: audited", event.queue),
            Some(Kind::Bound(bound)) => format!("{:?}: {} more bindings", event.queue, bound.bindings.len()),
            other => format!("{:?}: {other:?}", event.queue),
        },
    }
}
