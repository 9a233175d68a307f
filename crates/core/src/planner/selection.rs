//! Decides which queues a run takes.

use std::cmp::Reverse;

use quorate_proto::v1::BatchOrder;

use super::causes;
use super::findings::Findings;
use super::groups::Groups;
use super::hazards::Hazards;
use super::host::Host;
use super::routing::{Routes, spread};

/// Each list is by queue id.
pub struct Selection {
    /// The queues that the options ask for, and whose findings therefore count.
    chosen: Vec<bool>,
    /// The chosen queues that are not skipped. A blocked plan still has its blocked queues here, so that it shows
    /// all that the run would need.
    pub migrating: Vec<bool>,
    pub groups: Groups,
}

impl Selection {
    pub fn new(host: &Host, routes: &Routes, hazards: &Hazards, findings: &mut Findings) -> Self {
        let mut chosen = named(host, findings);
        if host.options.batch_size > 0 {
            if host.options.skip_unsuitable {
                // A queue that will be skipped must not use up a place in the batch.
                Self::settle(host, routes, hazards, chosen.clone(), findings);
            }
            cut_to_batch(host, &mut chosen, findings);
        }
        let selection = Self::settle(host, routes, hazards, chosen, findings);
        for subject in selection.groups.rebuilt.iter().map(|&id| &host.subjects[id]) {
            let cause = if subject.now.message_ttl { &causes::REBUILT_TTL } else { &causes::REBUILT };
            let backlog = subject.messages().map(|count| format!("{count} messages"));
            findings.add(subject.shows(cause).measured(backlog.unwrap_or_default()));
        }
        selection
    }

    pub fn is_chosen(&self, queue: usize) -> bool {
        self.chosen[queue]
    }

    /// Groups the queues. Skipping one for its feeder changes the groups, so this repeats until none is skipped.
    fn settle(host: &Host, routes: &Routes, hazards: &Hazards, chosen: Vec<bool>, findings: &mut Findings) -> Self {
        let skips = host.options.skip_unsuitable;
        loop {
            let is_taken = |id| chosen[id] && !(skips && findings.is_unsuitable(id));
            let migrating: Vec<_> = (0..chosen.len()).map(is_taken).collect();
            let groups = Groups::new(host, routes, &migrating);

            let stuck = groups.rebuilt.iter().filter_map(|&id| Some((hazards.against_rebuilding(id)?, id)));
            let fed_by = spread(&groups.flows, stuck.map(|(why, id)| ((id, why), id)), |_| true);
            let mut is_settled = true;
            for subject in host.subjects.iter().filter(|subject| migrating[subject.id]) {
                if let Some((feeder, why)) = fed_by[subject.id] {
                    let measured = format!("fed by {} ({why})", host.subjects[feeder].name());
                    findings.add_for(subject.id, subject.shows(&causes::FEEDER).measured(measured));
                    is_settled = !skips;
                }
            }
            if is_settled {
                return Self { chosen, migrating, groups };
            }
        }
    }
}

fn named(host: &Host, findings: &mut Findings) -> Vec<bool> {
    let mut named = vec![host.options.queues.is_empty(); host.subjects.len()];
    for name in &host.options.queues {
        match host.queue_ids.get(name.as_str()) {
            Some(&id) => named[id] = true,
            None => findings.add(causes::QUEUE_NOT_FOUND.on("queue", name)),
        }
    }
    host.subjects.iter().map(|subject| named[subject.id] && subject.target.is_some()).collect()
}

fn cut_to_batch(host: &Host, chosen: &mut [bool], findings: &Findings) {
    let competes = |id: usize| chosen[id] && !(host.options.skip_unsuitable && findings.is_unsuitable(id));
    let mut queues: Vec<_> = host.subjects.iter().filter(|subject| competes(subject.id)).collect();
    match host.options.batch_order() {
        BatchOrder::LargestFirst => queues.sort_by_key(|subject| Reverse(subject.memory_cost())),
        BatchOrder::SmallestFirst | BatchOrder::Unspecified => queues.sort_by_key(|subject| subject.memory_cost()),
    }
    queues.iter().skip(host.options.batch_size as usize).for_each(|subject| chosen[subject.id] = false);
}
