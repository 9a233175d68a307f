//! Removes a stage. Nothing else does, but for the sweep that finishes this on agents that were away.

use std::collections::BTreeSet;

use quorate_core::model::Backlog;
use quorate_engine::failpoints;
use quorate_proto::v1::StepOutcome;
use quorate_proto::v1::move_event::Kind;

use super::Attempt;
use crate::amqp::method;
use crate::fault::{Fault, Result};

impl Attempt<'_> {
    /// The audit has shown the queue to be whole and durable. This shows that it is still the same queue.
    pub(super) async fn clean(&self) -> Result<Kind> {
        let mut comparisons = Vec::new();
        if self.manifest.messages() > 0 && !self.task.discarding {
            if self.task.unexplained > 0 {
                return Ok(Kind::Kept(format!("{} confirmed messages are not in the queue", self.task.unexplained)));
            }
            let seen = self.observe(self.request(false)).await?;
            match self.filled_depth(&seen) {
                Err(Fault::Lost(why)) => return Ok(Kind::Kept(why)),
                other => other?,
            };
            comparisons = self.compare_declaration(&seen);
        }
        match self.tidy_broker().await {
            Ok(()) | Err(Fault::NotFound(_)) => {}
            Err(fault) => return Err(fault),
        }
        // What an agent that is away keeps is swept up at the end of the run.
        let keepers: BTreeSet<_> = self.manifest.segments.iter().flat_map(|segment| &segment.nodes).collect();
        let others = keepers.into_iter().filter(|&node| node != self.stage.node && self.task.nodes.contains(node));
        let remote = futures::future::join_all(others.map(|node| self.mover.peers.remove(node, &self.task.key)));
        tokio::join!(self.mover.spools.remove(&self.task.key), remote).0?;
        failpoints::crash_at("agent.clean.end");
        self.done(StepOutcome { comparisons, ..StepOutcome::default() })
    }

    async fn tidy_broker(&self) -> Result<()> {
        let was_cut_short = self.task.restoring || self.task.discarding;
        let mut exchanges =
            Vec::from_iter((self.manifest.keyed || self.task.discarding).then(|| self.refill_exchange()));
        exchanges
            .extend((was_cut_short && !self.plan.fragile_exchanges.is_empty()).then(|| self.placeholder_exchange()));
        if !exchanges.is_empty() {
            let mut channel = self.channel().await?;
            for exchange in &exchanges {
                channel.call(&method::delete_exchange(exchange)).await?;
            }
        }
        if self.may_use_queue() && self.stage.temporary.exists().await? {
            self.stage.temporary.delete().await?;
        }
        // Healing a partition could bring back what was deleted.
        if self.may_use_queue() || !exchanges.is_empty() {
            self.probe().require_one_cluster().await?;
        }
        Ok(())
    }
}
