//! The shovels and federation links that an outage closes.

use quorate_proto::v1::{Fence, QueueName};

use crate::planner::{causes, findings::Findings, host::Host, selection::Selection};

pub fn check_paused(host: &Host, selection: &Selection, findings: &mut Findings) {
    if !selection.migrating.contains(&true) {
        return;
    }
    let is_here = |queue: &&QueueName| queue.vhost == host.vhost.name;
    for link in &host.inventory.links {
        let queues: Vec<_> = link.queues.iter().filter(is_here).map(|queue| queue.name.as_str()).collect();
        let uses = if queues.is_empty() { String::new() } else { format!("uses {}", queues.join(" and ")) };
        if link.vhost == host.vhost.name || !queues.is_empty() {
            findings.add(causes::LINK_PAUSED.on(&link.kind, &link.name).measured(uses));
        }
    }
}

pub fn check_fragile(host: &Host, findings: &mut Findings) {
    for link in &host.inventory.fragile_links {
        if host.options.fence() == Fence::Broker || link.vhosts.contains(&host.vhost.name) {
            findings.add(causes::FRAGILE_LINK.on(&link.kind, &link.name).measured(&link.setting));
        }
    }
}
