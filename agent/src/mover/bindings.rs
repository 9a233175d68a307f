//! Gives a queue its bindings, and finds those that it lacks.

use std::collections::{BTreeSet, HashSet};

use futures::future::try_join_all;
use quorate_proto::v1::Binding;

use super::{Attempt, OWN_EXCHANGES};
use crate::amqp::{Channel, method};
use crate::fault::{Fault, Result};
use crate::node::{Observation, TakeOver};

/// A channel makes one binding at a time, and spends most of it waiting for the other nodes.
const BINDING_CHANNELS: usize = 8;
const BINDINGS_A_CALL: usize = 32;

/// What makes two bindings of one queue the same. The order of arguments does not matter.
fn identity(binding: &Binding) -> (&str, &str, BTreeSet<&[u8]>) {
    (&binding.source, &binding.routing_key, binding.arguments.iter().map(|argument| &*argument.encoded).collect())
}

impl Attempt<'_> {
    /// The planned bindings, and any made since, which the management API allows behind the fence.
    pub(super) fn noted_bindings(&self) -> impl Iterator<Item = &Binding> {
        self.plan.bindings.iter().chain(&self.task.later_bindings)
    }

    pub(super) fn with_bindings(&self, evict: bool) -> TakeOver<'_> {
        let sources: BTreeSet<_> = self.noted_bindings().map(|binding| binding.source.as_str()).collect();
        TakeOver { exchanges: Some(sources.into_iter().collect()), ..self.request(evict) }
    }

    /// Those that the journal does not have.
    pub(super) fn unnoted_bindings<'a>(&self, seen: &'a Observation) -> Vec<&'a Binding> {
        let noted: HashSet<_> = self.noted_bindings().map(identity).collect();
        let is_own =
            |binding: &Binding| binding.source.starts_with(OWN_EXCHANGES) && binding.source.ends_with(&self.task.key);
        seen.bindings.iter().filter(|binding| !is_own(binding) && !noted.contains(&identity(binding))).collect()
    }

    /// The noted bindings whose exchange still exists.
    pub(super) fn wanted_bindings(&self, seen: &Observation) -> Vec<&Binding> {
        self.noted_bindings().filter(|binding| !seen.missing_exchanges.contains(&binding.source)).collect()
    }

    pub(super) fn missing_bindings(&self, seen: &Observation) -> Vec<&Binding> {
        let bound: HashSet<_> = seen.bindings.iter().map(identity).collect();
        self.wanted_bindings(seen).into_iter().filter(|binding| !bound.contains(&identity(binding))).collect()
    }

    pub(super) async fn bind(&self, channel: &mut Channel, bindings: &[&Binding]) -> Result<()> {
        let mut shares = bindings.chunks(bindings.len().div_ceil(BINDING_CHANNELS).max(BINDINGS_A_CALL));
        let first = self.bind_in_turn(channel, shares.next().unwrap_or_default());
        let others = shares.map(async |share| self.bind_in_turn(&mut self.channel().await?, share).await);
        tokio::try_join!(first, try_join_all(others)).map(drop)
    }

    async fn bind_in_turn(&self, channel: &mut Channel, bindings: &[&Binding]) -> Result<()> {
        for call in bindings.chunks(BINDINGS_A_CALL) {
            let bind = |(count, binding)| method::bind_queue(&self.plan.queue, binding, count == call.len());
            let frames: Vec<_> = (1..).zip(call.iter().copied()).flat_map(bind).collect();
            channel.call(&frames).await.map_err(Fault::lasting)?;
            // Thousands take minutes, which must not pass for a stall.
            self.progress.send_modify(|bound| *bound += call.len() as u64);
        }
        Ok(())
    }

    pub(super) async fn restore_rings(&self) -> Result<()> {
        for exchange in self.plan.fragile_exchanges.iter().filter(|exchange| !exchange.ring.is_empty()) {
            self.probe().restore_ring(&self.task.vhost, exchange).await?;
        }
        Ok(())
    }

    /// An auto-delete exchange goes with its last binding, so bind something else to it meanwhile.
    pub(super) async fn keep_exchanges_alive(
        &self,
        channel: &mut Channel,
        bindings: &[&Binding],
    ) -> Result<Option<String>> {
        let auto_deleted = self.plan.fragile_exchanges.iter().filter(|exchange| exchange.auto_delete);
        let lifelines: Vec<_> = auto_deleted
            .filter_map(|exchange| bindings.iter().find(|binding| binding.source == exchange.name))
            .collect();
        if lifelines.is_empty() {
            return Ok(None);
        }
        let placeholder = self.placeholder_exchange();
        channel.call(&method::declare_fanout(&placeholder)).await.map_err(Fault::lasting)?;
        for binding in lifelines {
            channel.call(&method::bind_exchange(&placeholder, binding)).await.map_err(Fault::lasting)?;
        }
        Ok(Some(placeholder))
    }
}
