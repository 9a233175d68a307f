//! Plans hosts as they are now, and changes nothing.

use std::collections::HashSet;

use quorate_core::planner;
use quorate_core::planner::Planned;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::{Inventory, Node, Options, Prepared, Selection, Severity};
use tonic::Status;

use super::Coordinator;
use crate::error::invalid;

/// A plan, and the entry that begins a pass with it.
pub struct Proposal {
    pub planned: Planned,
    prepared: Prepared,
}

impl Proposal {
    pub(super) fn new(inventory: &Inventory, planned: Planned) -> Self {
        let limits = inventory.vhost.as_ref().and_then(|vhost| vhost.limits);
        let nodes = inventory.nodes.iter().map(|node| node.name.clone()).collect();
        let findings = planned.plan.findings.iter();
        let warnings = findings.filter(|finding| finding.severity() != Severity::Info).cloned().collect();
        let queues = inventory.vhost.iter().flat_map(|vhost| &vhost.queues);
        let skipped = queues.filter(|queue| planned.work.skipped.contains_key(&queue.name));
        let skipped_backlogs = skipped.filter_map(|queue| Some((queue.name.clone(), queue.depth?))).collect();
        Self { planned, prepared: Prepared { limits, nodes, work: None, warnings, skipped_backlogs } }
    }

    pub(super) fn into_event(self) -> Event {
        Event::Prepared(Prepared { work: Some(self.planned.work), ..self.prepared })
    }
}

impl Coordinator {
    pub async fn nodes(&self) -> Result<Vec<Node>, Status> {
        Ok(self.cluster.nodes(&self.cluster.management.members().await?).await)
    }

    /// One for each selected virtual host.
    pub async fn check(&self, selection: &Selection, options: &Options) -> Result<Vec<Proposal>, Status> {
        planner::validate(options).map_err(invalid)?;
        let vhosts = match (selection.all_vhosts, selection.vhosts.is_empty()) {
            (true, true) => self.cluster.management.vhosts().await?,
            (false, false) => selection.vhosts.clone(),
            _ => return Err(invalid("name some virtual hosts, or ask for all of them, but not both")),
        };
        let (nodes, version, _) =
            tokio::join!(self.nodes(), self.cluster.management.version(), self.runs.survey(&self.cluster.agents));
        let (nodes, version) = (nodes?, version?);
        let snapshots = self.cluster.snapshots_in_progress(&nodes, options.snapshot()).await?;

        let (mut proposals, mut seen) = (Vec::new(), HashSet::new());
        for vhost in vhosts.iter().filter(|&vhost| seen.insert(vhost)) {
            // The probe reads the internals of the supported versions only.
            let readable = if planner::supports(&version) { &nodes[..] } else { &[] };
            let inventory = Inventory {
                nodes: nodes.clone(),
                broker_version: version.clone(),
                active_run: self.runs.active().map(|log| log.id.clone()).unwrap_or_default(),
                snapshots_in_progress: snapshots.clone(),
                ..self.cluster.inventory(vhost, readable, options).await?
            };
            let planned = tokio::task::block_in_place(|| planner::plan(&inventory, options, &self.settings.thresholds));
            proposals.push(Proposal::new(&inventory, planned));
        }
        Ok(proposals)
    }
}
