//! Plans virtual hosts as they are now, and changes nothing.

use std::collections::HashSet;

use futures::future::join3;
use quorate_core::model::PROBE_ABILITIES;
use quorate_core::{Reason, Refusal, planner};
use quorate_proto::v1::{Inventory, Node, Options, Selection};

use super::Coordinator;
use crate::run::Proposal;

impl Coordinator {
    pub async fn nodes(&self) -> Result<Vec<Node>, Refusal> {
        Ok(self.cluster.nodes(&self.cluster.directory.members().await?).await)
    }

    /// One for each selected virtual host.
    pub async fn check(&self, selection: &Selection, options: &Options) -> Result<Vec<Proposal>, Refusal> {
        let Self { cluster, runs, settings, .. } = self;
        planner::validate(options).map_err(|why| Reason::InvalidArgument.because(why))?;
        let vhosts = match (selection.all_vhosts, selection.vhosts.is_empty()) {
            (true, true) => cluster.directory.vhosts().await?,
            (false, false) => selection.vhosts.clone(),
            _ => {
                return Err(
                    Reason::InvalidArgument.because("name some virtual hosts, or ask for all of them, but not both")
                );
            }
        };
        let (nodes, version, _) = join3(self.nodes(), cluster.directory.version(), runs.survey(&cluster.agents)).await;
        let (nodes, version) = (nodes?, version?);
        let snapshots = cluster.snapshots_in_progress(&nodes, options.snapshot()).await?;

        // The probe reads the internals of the supported versions only.
        let is_readable = planner::supports(&version, PROBE_ABILITIES)
            || nodes.iter().filter_map(|node| node.health.as_ref()).all(|health| health.from_outside);

        let (mut proposals, mut seen) = (Vec::new(), HashSet::new());
        for vhost in vhosts.iter().filter(|&vhost| seen.insert(vhost)) {
            let readable = if is_readable { &nodes[..] } else { &[] };
            let inventory = Inventory {
                nodes: nodes.clone(),
                broker_version: version.clone(),
                active_run: runs.active().map_or(String::new(), |log| log.id.clone()),
                snapshots_in_progress: snapshots.clone(),
                ..cluster.inventory(vhost, readable, options.fence()).await?
            };
            proposals.push(Proposal::new(&inventory, || planner::plan(&inventory, options, &settings.thresholds)));
        }
        Ok(proposals)
    }
}
