//! A careless operator, who uses the management API in the middle of a run.

use std::fmt;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use quorate_proto::v1::{Phase, Step};
use quorate_tests::Cluster;
use serde_json::json;

use crate::report::Report;
use crate::scene::{DEAD_LETTERS, INBOX, Scene};

/// The key of the operator's binding.
pub const KEY: &str = "by-hand";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Bind,
    /// Binds the queue to an exchange that is receiving dead letters.
    BindToDeadLetters,
    Purge,
    Delete,
    /// Deletes the queue, and declares it as it was before the run, with no bindings.
    Redeclare,
    /// Imports the definitions that were exported before the run.
    Import,
    ClearLimit,
}

impl Act {
    pub const ALL: [Self; 7] = [
        Self::Bind,
        Self::BindToDeadLetters,
        Self::Purge,
        Self::Delete,
        Self::Redeclare,
        Self::Import,
        Self::ClearLimit,
    ];

    /// The exchange that it binds the queue to, if it does.
    pub fn exchange(self) -> Option<&'static str> {
        match self {
            Self::Bind => Some(INBOX),
            Self::BindToDeadLetters => Some(DEAD_LETTERS),
            _ => None,
        }
    }
}

/// An act as it happened, between two reports.
pub struct Deed {
    pub act: Act,
    pub queue: String,
    pub time: Range<Instant>,
    /// What the broker answered, if it did not agree. A queue is missing in the middle of its swap, for one.
    pub refusal: Option<String>,
    pub before: Report,
    after: Report,
}

impl Deed {
    pub async fn commit(cluster: &Cluster, scene: &Scene, act: Act, queue: String, before: Report) -> Result<Self> {
        let (api, host) = (&scene.host().management, scene.host().name.as_str());
        let path = ["queues", host, &queue];
        let began = Instant::now();
        let answer = match act {
            Act::Bind | Act::BindToDeadLetters => {
                let path = ["bindings", host, "e", act.exchange().unwrap_or_default(), "q", &queue];
                api.post(&path, json!({"routing_key": KEY})).await.map(drop)
            }
            Act::Purge => api.delete(&["queues", host, &queue, "contents"]).await,
            Act::Delete | Act::Redeclare => api.delete(&path).await,
            Act::Import => api.post(&["definitions", host], scene.definitions.clone()).await.map(drop),
            Act::ClearLimit => api.delete(&["vhost-limits", host, "max-connections"]).await,
        };
        if act == Act::Redeclare && answer.is_ok() {
            let mut exported = scene.definitions["queues"].as_array().into_iter().flatten();
            let exported = exported.find(|it| it["name"] == *queue).context("the definitions lack the queue")?;
            // The broker refuses this if Quorate was quicker to take the name, and the deletion stands all the same.
            let _ = api.put(&path, json!({"durable": true, "arguments": exported["arguments"]})).await;
        }
        let (time, refusal) = (began..Instant::now(), answer.err().map(|error| format!("{error:#}")));
        Ok(Self { act, queue, time, refusal, before, after: Report::read(cluster).await? })
    }

    /// Any answer but "not found" may have come after the effect.
    fn may_have(&self, acts: &[Act]) -> bool {
        acts.contains(&self.act) && !self.refusal.as_ref().is_some_and(|answer| answer.contains("404 Not Found"))
    }

    pub fn deleted(&self, queue: &str) -> bool {
        self.queue == queue && self.may_have(&[Act::Delete, Act::Redeclare])
    }

    pub fn purged(&self, queue: &str) -> bool {
        self.queue == queue && self.may_have(&[Act::Purge])
    }

    pub fn lifted_fence(&self) -> bool {
        self.may_have(&[Act::Import, Act::ClearLimit])
            && self.after.run.phase() >= Phase::Fencing
            && self.before.run.phase() <= Phase::Reopening
    }

    /// Whether the queue's own last steps, which look at it again, were all still to come.
    pub fn preceded_release(&self) -> bool {
        self.after.is_before(&self.queue, Step::Release)
    }

    /// Whether the run's last reading of all queues was still to come.
    pub fn preceded_last_look(&self) -> bool {
        self.preceded_release()
            || self.after.queues.iter().any(|queue| self.after.is_before(&queue.name, Step::Release))
    }

    /// Whether it may have come between the swap's look at the queue and its deletion, which nothing can make one act.
    pub fn met_swap(&self) -> bool {
        self.before.is_before(&self.queue, Step::Refill) && !self.after.is_before(&self.queue, Step::Swap)
    }
}

impl fmt::Display for Deed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { act, queue, refusal, before, after, .. } = self;
        let place = |report: &Report| {
            let progress = report.queue(queue).map(|it| (it.status(), it.step(), it.confirmed_messages));
            format!("{:?} with {progress:?}", report.run.phase())
        };
        let answer = refusal.as_deref().unwrap_or("done");
        write!(formatter, "{act:?} on {queue}, from {} to {}: {answer}", place(before), place(after))
    }
}
