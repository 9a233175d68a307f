//! What would make a move lose messages, whatever type the queue becomes.

mod adapter;
mod rebinding;
mod republishing;

use quorate_proto::v1::{Declaration, Exchange, Queue, Staging};

use self::republishing::Republishing;
use crate::model::{LOSSY_FOR_STAGING, temporary_queue_name};
use crate::planner::causes::{self, Cause};
use crate::planner::declaration::{self, CLASSIC, QUORUM, Settings, render};
use crate::planner::findings::{Findings, Observation};
use crate::planner::host::{Host, Subject};
use crate::planner::routing::{Routes, is_delayed, passes_on, spread};

/// Stands for a run's start, and has as many digits.
const SOME_TIMESTAMP: u64 = 1_800_000_000_000;

pub struct Hazards<'a> {
    host: &'a Host<'a>,
    /// By queue id: an exchange that reaches the queue with no client connected.
    feeds: Vec<Option<&'a Exchange>>,
    /// Absent when the adapter keeps messages whole.
    republishing: Option<Republishing<'a>>,
}

impl<'a> Hazards<'a> {
    pub fn new(host: &'a Host<'a>, routes: &Routes<'a>) -> Self {
        // A delayed message can have a TTL of its own, so any queue that it reaches may dead-letter it.
        let [delayed, from_broker] = [true, false].map(|delayed| {
            let starts = routes.feeds.iter().copied().filter(|(exchange, _)| is_delayed(exchange) == delayed);
            spread(&routes.edges, starts, |node| delayed || host.subjects.get(node).is_none_or(|s| passes_on(s, true)))
        });
        let feeds = delayed.into_iter().zip(from_broker).map(|(one, other)| one.or(other)).collect();
        let republishing = (!host.abilities.keeps_messages_whole).then(|| Republishing::new(host, routes));
        Self { host, feeds, republishing }
    }

    pub fn check(&self, findings: &mut Findings) {
        for (subject, target) in self.host.candidates() {
            self.of(subject, target).for_each(|seen| findings.add_for(subject.id, seen));
        }
        if let Some(republishing) = &self.republishing {
            republishing.prescribe(findings);
        }
    }

    /// Why a queue cannot be drained, declared again as it is and refilled.
    pub fn against_rebuilding(&self, queue: usize) -> Option<&'static str> {
        match &self.host.subjects[queue] {
            subject if subject.has_reserved_name() => Some("reserved name"),
            subject if ![CLASSIC, QUORUM].contains(&subject.now.r#type.as_str()) => Some("unsupported queue type"),
            // The broker would delete it, backlog and all, if the draining consumer died.
            subject if subject.queue.auto_delete => Some("auto-delete"),
            subject => {
                let mut causes = self.of(subject, &subject.now).map(|seen| seen.cause);
                causes.find(|cause| !cause.is_accepted(self.host.options)).map(|cause| cause.code)
            }
        }
    }

    fn of(&self, subject: &Subject, target: &Declaration) -> impl Iterator<Item = Observation> + use<> {
        let queue = subject.queue;
        // Only statistics would show it now, and they may be off. It is counted behind the fence.
        let is_counted_later =
            queue.r#type == QUORUM && !self.host.abilities.counts_quorum_queues && !self.host.thresholds.admitted;
        let is_silent = queue.depth.is_none() && !self.host.inventory.offline && !is_counted_later;
        let lags = subject.now.r#type == CLASSIC && !queue.unsynchronised.is_empty();
        let backlog = subject.messages().filter(|&count| count > 0 && target.number("message-ttl") == Some(0));
        let feed = self.feeds[subject.id];
        [
            is_silent.then(|| subject.shows(&causes::DEPTH_UNKNOWN)),
            lags.then(|| subject.shows(&causes::UNSYNCHRONISED).measured(queue.unsynchronised.join(", "))),
            over_length_limit(subject, target, &causes::LENGTH_LIMIT),
            backlog.map(|count| subject.shows(&causes::ZERO_TTL).measured(format!("{count} messages"))),
            feed.map(|from| subject.shows(&causes::CONNECTIONLESS_FEED).measured(format!("fed by {}", from.name))),
            self.lossy_staging(subject),
        ]
        .into_iter()
        .flatten()
        .chain(rebinding::of(self.host, subject))
        .chain(adapter::of(self.host, subject, target, &temporary_name(subject.name(), 0)))
        .chain(self.republishing.as_ref().map(|it| it.of(subject, target)).into_iter().flatten())
    }

    fn lossy_staging(&self, subject: &Subject) -> Option<Observation> {
        if self.host.options.staging() != Staging::Queue {
            return None;
        }
        let policies = &self.host.policies;
        let policy = policies.effective(&policies.matching(&temporary_name(subject.name(), 0)), QUORUM);
        let temporary = declaration::as_quorum(&Queue::default(), policy);
        let lossy =
            LOSSY_FOR_STAGING.iter().filter_map(|key| Some(format!("{key} {}", render(temporary.setting(key)?))));
        let lossy: Vec<_> = lossy.collect();
        (!lossy.is_empty()).then(|| subject.shows(&causes::STAGING_POLICY).measured(lossy.join(", ")))
    }
}

pub fn temporary_name(queue: &str, position: usize) -> String {
    temporary_queue_name(SOME_TIMESTAMP, queue, position as u32)
}

/// Compares the whole backlog, unacknowledged messages included, with a declaration's limits.
pub fn over_length_limit(subject: &Subject, limits: &Declaration, cause: &'static Cause) -> Option<Observation> {
    let depth = subject.queue.depth?;
    let amounts = [("max-length", subject.messages(), "messages"), ("max-length-bytes", subject.bytes(), "bytes")];
    amounts.into_iter().find_map(|(key, amount, unit)| {
        let limit = limits.number(key)?;
        // The queue's own limit holds for its ready messages.
        let is_bounded = depth.unacknowledged == 0 && subject.now.number(key).is_some_and(|own| own <= limit);
        let measured = match amount {
            Some(amount) => (amount > limit).then(|| format!("{amount} {unit}"))?,
            None => (!is_bounded).then(|| format!("an unknown number of {unit}"))?,
        };
        Some(subject.shows(cause).measured(measured).limit(format!("{key} {limit}")))
    })
}
