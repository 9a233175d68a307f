//! Makes an inventory of each virtual host in an export.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use quorate_proto::v1::{Inventory, QueueName, Vhost};

use super::{export::Export, import, limits, notes::Notes};
use crate::model::PROBE_ABILITIES;

pub fn split(mut export: Export, notes: &mut Notes) -> Result<Vec<Inventory>> {
    settle_host_names(&mut export)?;
    let broker_version = export.rabbitmq_version.take().or(export.rabbit_version.take()).unwrap_or_default();
    let hosts: Vec<_> = import::hosts(export, notes)?.into_values().map(import::Host::finish).collect();
    let foreign = could_collide(&hosts.iter().map(|(vhost, _)| vhost).collect::<Vec<_>>());
    let inventory = |((vhost, links), foreign_quorum_queues)| {
        limits::check_host(&vhost)?;
        let (vhost, broker_version) = (Some(vhost), broker_version.clone());
        // Only agents can migrate what the file describes.
        let abilities = Some(PROBE_ABILITIES);
        Ok(Inventory {
            offline: true,
            abilities,
            broker_version,
            foreign_quorum_queues,
            links,
            vhost,
            ..Inventory::default()
        })
    };
    hosts.into_iter().zip(foreign).map(inventory).collect()
}

/// Refuses a misspelt host, and fills in the host where a single host's export names it in only some entries.
fn settle_host_names(export: &mut Export) -> Result<()> {
    let mut fields: Vec<_> = export.queues.iter_mut().flatten().map(|queue| &mut queue.0.vhost).collect();
    fields.extend(export.exchanges.iter_mut().map(|exchange| &mut exchange.0.vhost));
    fields.extend(export.bindings.iter_mut().map(|binding| &mut binding.0.vhost));
    fields.extend(export.policies.iter_mut().flatten().filter_map(|policy| Some(&mut policy.0.as_mut()?.vhost)));
    fields.extend(export.parameters.iter_mut().filter_map(|parameter| Some(&mut parameter.0.as_mut()?.vhost)));
    let mut names: HashSet<_> =
        export.vhosts.iter().flatten().filter_map(|vhost| Some(vhost.0.as_ref()?.name.clone())).collect();
    let lists_hosts = !names.is_empty();
    for name in fields.iter().filter_map(|field| field.as_ref()) {
        if !names.contains(name) {
            // The default host exists without being listed.
            ensure!(
                !lists_hosts || name == "/",
                "an entry is in virtual host {name:?}, which \"vhosts\" does not list; correct one of them"
            );
            names.insert(name.clone());
        }
    }
    if fields.iter().all(|field| field.is_some()) {
        return Ok(());
    }
    ensure!(names.len() <= 1, "it covers several virtual hosts, but an entry names none; give each entry a \"vhost\"");
    let name = names.into_iter().next();
    fields.into_iter().for_each(|field| field.clone_from(&name));
    Ok(())
}

/// For each virtual host, the others' quorum queues whose internal name one of its own queues could get.
fn could_collide(hosts: &[&Vhost]) -> Vec<Vec<QueueName>> {
    let prefix = |host: &Vhost| format!("{}_", if host.name == "/" { "%2F" } else { &host.name });
    let queues = hosts.iter().flat_map(|&host| host.queues.iter().map(move |queue| (host, queue)));
    let quorum = queues.filter(|(_, queue)| queue.r#type == "quorum");
    let mut taken: Vec<_> = quorum.map(|(host, queue)| (prefix(host) + &queue.name, &host.name, &queue.name)).collect();
    taken.sort();
    let foreign = |host: &&Vhost| {
        let prefix = prefix(host);
        let from = taken.partition_point(|(internal, ..)| *internal < prefix);
        let near = taken[from..].iter().take_while(|(internal, ..)| internal.starts_with(&prefix));
        let others = near.filter(|(_, vhost, _)| **vhost != host.name);
        others.map(|&(_, vhost, name)| QueueName { vhost: vhost.clone(), name: name.clone() }).collect()
    };
    hosts.iter().map(foreign).collect()
}
