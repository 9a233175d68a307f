//! What a run needs of the whole virtual host, and the adapter cannot do. What one move needs is among the hazards.

use quorate_proto::v1::{Fence, Work};

use crate::planner::causes;
use crate::planner::declaration::{Settings, render};
use crate::planner::findings::Findings;
use crate::planner::host::Host;

pub fn check(host: &Host, work: &Work, findings: &mut Findings) {
    if host.options.fence() == Fence::Broker && !host.abilities.suspends_listeners {
        findings.add(causes::BROKER_FENCE.on("option", "--fence broker"));
    }
    if !host.abilities.keeps_queues_alive {
        let moves = |name: &String| work.moves.iter().any(|step| step.queue == *name);
        let staying = work.keep_alive.iter().filter(|name| !moves(name));
        let staying = staying.filter_map(|name| host.subjects.get(*host.queue_ids.get(name.as_str())?));
        for subject in staying.filter(|subject| !subject.ends_with_clients()) {
            let expiry = subject.now.setting("expires").map(render).unwrap_or_default();
            findings.add(subject.shows(&causes::MAY_EXPIRE).measured(format!("expires {expiry}")));
        }
    }
    if !host.abilities.counts_expiries && host.options.tolerance.is_none() {
        let timed = work.moves.iter().filter(|step| step.source.iter().any(|source| source.message_ttl));
        for step in timed.filter(|step| step.messages > 0) {
            findings.add(causes::EXPIRY_UNCOUNTED.on("queue", &step.queue));
        }
    }
}
