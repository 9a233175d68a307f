//! The lines of a trace that show what has changed.

use std::fmt::Write;

use quorate_core::journal::summary;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Entry, MoveEvent};

use super::applications::number;
use super::record::Record;
use super::scene::VHOST;
use crate::cluster::{self, Message, NODES, Queue, State};
use crate::lock;
use crate::system::{Machines, Process};

/// What the trace has shown so far.
#[derive(Default)]
pub struct Shown {
    queues: Vec<String>,
    events: usize,
    /// The length of the coordinator's journal.
    entries: usize,
}

impl Shown {
    pub fn update(&mut self, record: &mut Record, state: &State, machines: &Machines) {
        if record.trace.is_none() {
            return;
        }
        let journals = lock(&machines.journals[Process::Coordinator.index()]);
        let entries = journals.runs.values().next_back().map_or(&[][..], Vec::as_slice);
        entries.iter().skip(self.entries).for_each(|entry| record.note(|| format!("  journal: {}", describe(entry))));
        self.entries = entries.len();

        for event in &state.history[self.events..] {
            record.note(|| format!("    {} in {}: {:?}", name(&event.message), event.queue, event.fate));
        }
        self.events = state.history.len();

        let queues: Vec<_> = state.queues.iter().filter(|queue| queue.vhost == VHOST).map(contents).collect();
        queues.iter().filter(|line| !self.queues.contains(line)).for_each(|line| record.note(|| format!("    {line}")));
        self.queues = queues;
    }
}

/// Leaves out the ids that the engine draws by itself, so that a trace is the same each time.
fn describe(entry: &Entry) -> String {
    match &entry.event {
        Some(Event::Leased(_)) => format!("leased, epoch {}", entry.epoch),
        Some(Event::Queue(MoveEvent { kind: Some(Kind::Done(outcome)), .. })) => {
            let segments = outcome.manifest.iter().flat_map(|manifest| &manifest.segments);
            let staged: Vec<_> = segments.map(|segment| segment.messages).collect();
            let repeated = outcome.possibly_repeated + outcome.manifest.as_ref().map_or(0, |it| it.possibly_repeated);
            format!("{}; staged {staged:?}, confirmed {}, may repeat {repeated}", summary(entry), outcome.confirmed)
        }
        _ => summary(entry),
    }
}

/// A star marks one that has a deadline, and a prime one that is redelivered.
fn name(message: &Message) -> String {
    let name = match message.kind {
        cluster::Kind::Client => number(message).map_or("?".into(), |number| number.to_string()),
        kind => format!("{kind:?}"),
    };
    name + message.deadline.map_or("", |_| "*") + if message.redelivered { "'" } else { "" }
}

fn contents(queue: &Queue) -> String {
    let role = queue.label.split('/').nth(1).unwrap_or("no label");
    let mut line = format!("{} ({}, {role}, on {}):", queue.name, queue.settings.queue_type(), NODES[queue.leader]);
    let held = queue.messages().count() - queue.ready.len();
    for (position, message) in queue.messages().enumerate() {
        let _ = if position < held { write!(line, " [{}]", name(message)) } else { write!(line, " {}", name(message)) };
    }
    line
}
