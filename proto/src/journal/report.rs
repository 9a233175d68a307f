//! A run's state as its users see it.

use std::collections::HashSet;

use pbjson_types::Timestamp;

use super::{Direction, MoveState, RunState};
use crate::v1::{
    Entry, Marker, Phase, QueueProgress, QueueStatus, Run, RunCounts, RunStatus, Step, entry::Event, move_event::Kind,
};

const VERIFIED: [&str; 6] = ["message counts", "checksums", "arguments", "bindings", "policies", "replicas"];

impl RunState {
    /// The latest word on each queue, over all passes in the run's present direction.
    pub fn queues(&self) -> Vec<QueueProgress> {
        let mut seen = HashSet::new();
        let mut queues = Vec::new();
        for pass in self.passes.iter().rev().filter(|pass| pass.direction == self.direction()) {
            let moves = pass.moves.iter().filter(|state| !(state.plan.is_rebuild() && state.skipped.is_some()));
            queues.extend(moves.filter(|state| seen.insert(&state.plan.queue)).map(MoveState::progress));
            queues.extend(pass.work.skipped.iter().filter(|(name, _)| seen.insert(name)).map(|(name, reason)| {
                QueueProgress {
                    name: name.clone(),
                    status: QueueStatus::Skipped.into(),
                    error: reason.clone(),
                    ..QueueProgress::default()
                }
            }));
        }
        queues
    }

    pub fn report(&self, queues: &[QueueProgress], now: Timestamp) -> Run {
        let counts = count(queues);
        let outage: std::time::Duration = self.passes.iter().map(|pass| pass.outage(now)).sum();
        Run {
            id: self.id().into(),
            vhost: self.started.vhost.clone(),
            status: self.status().into(),
            phase: self.phase().into(),
            options: self.started.options.clone(),
            started_at: self.started_at,
            completed_at: self.stopped.as_ref().and_then(|(_, at)| *at),
            outage: Some(outage.into()),
            fenced: self.passes.last().is_some_and(|pass| pass.is_fenced()),
            rolling_back: self.direction() == Direction::Back,
            counts: Some(counts),
            waiting_for: String::new(),
            error: self.stopped.as_ref().map(|(stopped, _)| stopped.error.clone()).unwrap_or_default(),
            blockers: self.halted.as_ref().map(|halted| halted.blockers.clone()).unwrap_or_default(),
            next_command: match self.status() {
                RunStatus::Failed | RunStatus::Interrupted | RunStatus::RollbackPending => {
                    format!("quorate resume {}", self.id())
                }
                _ => String::new(),
            },
            verified: VERIFIED.iter().filter(|_| counts.completed_queues > 0).map(|&what| what.into()).collect(),
            snapshots: self.snapshots.clone(),
            actions: self.actions.clone(),
        }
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
    for queue in queues.iter().filter(|queue| queue.status() != QueueStatus::Skipped) {
        counts.messages += queue.messages;
        counts.bytes += queue.bytes;
        counts.drained_messages += queue.drained_messages;
        counts.confirmed_messages += queue.confirmed_messages;
        counts.expired_messages += queue.expired_messages;
        counts.possibly_repeated_messages += queue.possibly_repeated_messages;
    }
    counts
}

impl MoveState {
    fn progress(&self) -> QueueProgress {
        let status = match self.next {
            _ if self.skipped.is_some() => QueueStatus::Skipped,
            _ if self.started_at.is_none() => QueueStatus::Pending,
            Some(_) => QueueStatus::InProgress,
            None if self.refused.is_some() => QueueStatus::Failed,
            None => QueueStatus::Completed,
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
            possibly_repeated_messages: self.possibly_repeated + self.manifest.possibly_repeated,
            started_at: self.started_at,
            completed_at: self.completed_at,
            error: self.refused.clone().or_else(|| self.skipped.clone()).unwrap_or_default(),
            rebuilt: self.plan.is_rebuild(),
        }
    }
}

impl Entry {
    /// One line for an operator who reads the journal with `sqlite3`.
    pub fn summary(&self) -> String {
        let Some(event) = &self.event else { return String::new() };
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
                other => format!("{:?}: {other:?}", event.queue),
            },
        }
    }
}
