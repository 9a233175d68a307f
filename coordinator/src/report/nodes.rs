//! The table of nodes.

use quorate_proto::v1::{Disk, Node};

use super::page::Page;
use super::words::{known, size};

pub fn nodes(nodes: &[Node]) -> String {
    let mut page = Page::default();
    let header = ["NODE", "READY", "VERSION", "MEMORY", "DATA DISK FREE", "SPOOL DISK FREE", "ALARMS"];
    page.table(header, nodes.iter().map(row), usize::MAX);
    for node in nodes {
        page.field(&format!("{}: ", name(node)), &node.problem);
    }
    page.0
}

fn name(node: &Node) -> &str {
    if node.name.is_empty() { &node.agent_url } else { &node.name }
}

fn row(node: &Node) -> [String; 7] {
    let health = node.health.as_ref();
    let measured = health.filter(|health| health.memory_limit > 0);
    let free = |disk: &Option<Disk>| known(disk.as_ref(), |disk| size(disk.free_bytes));
    [
        name(node).to_owned(),
        if node.ready { "yes" } else { "no" }.to_owned(),
        known(health, |health| health.broker_version.clone()),
        known(measured, |health| format!("{} of {}", size(health.memory_used), size(health.memory_limit))),
        known(health, |health| free(&health.data_disk)),
        known(health, |health| free(&health.state_disk)),
        known(measured, |health| if health.alarms.is_empty() { "none".to_owned() } else { health.alarms.join(", ") }),
    ]
}
