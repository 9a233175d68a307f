//! Where an import makes something other than the file seems to say.

use std::collections::BTreeMap;

/// By what is noted: the first thing that it is about, and how many more there are.
#[derive(Default)]
pub struct Notes(BTreeMap<&'static str, (String, usize)>);

impl Notes {
    pub fn add(&mut self, note: &'static str, kind: &str, name: &str, vhost: &str) {
        let place = || if vhost.is_empty() { String::new() } else { format!(" in {vhost:?}") };
        self.0
            .entry(note)
            .and_modify(|(_, more)| *more += 1)
            .or_insert_with(|| (format!("{kind} {name:?}{}", place()), 0));
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(note, (first, more))| match more {
            0 => format!("Note on {first}: {note}"),
            _ => format!("Note on {first}, and {more} more: {note}"),
        })
    }
}

pub const TYPE_BY_DEFAULT: &str = "with no x-queue-type, an import gives it its virtual host's default type, so it is \
    not planned as a classic queue. If it is older than that default, it is still classic on the broker that the file \
    came from: check the running cluster.";
pub const TYPE_IGNORED: &str =
    "an import ignores \"type\", so it is planned by its x-queue-type argument, or as classic without one.";
pub const DEFAULT_IGNORED: &str =
    "an import ignores \"default_queue_type\" outside \"metadata\", and so does this plan. Move it there.";
pub const FIRST_COUNTS: &str = "it is defined again in another way. An import keeps whichever it creates first, and \
    this plan has the first in the file. Remove one.";
pub const LAST_COUNTS: &str = "it is defined again, and as in an import the last one counts.";
pub const RESERVED_NAME: &str = "an import skips names that begin with \"amq.\", and so does this plan. If the queue \
    exists on the broker that the file came from, check the running cluster.";
pub const IMPOSSIBLE: &str =
    "an import skips a quorum queue or stream that is transient or auto-delete, and so does this plan.";
