//! Replaces a drained queue, and gives the new one the old one's bindings.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::future::try_join_all;
use quorate_proto::failpoints;
use quorate_proto::v1::{Argument, Binding, StepOutcome};

use super::{Attempt, verify};
use crate::amqp::{Channel, method};
use crate::fault::{Fault, Result};
use crate::node::{Observation, TakeOver};

/// An internal error passes when a node is starting or stopping, and lasts when another queue has the internal name.
const DECLARE_TRIES: u32 = 4;
const DECLARE_RETRY: Duration = Duration::from_secs(1);
/// A channel makes one binding at a time, and spends most of it waiting for the other nodes.
const BINDING_CHANNELS: usize = 8;
const BINDINGS_A_CALL: usize = 32;

enum Deletion {
    Needless,
    IfEmpty,
    Regardless,
}

impl Attempt<'_> {
    pub(super) async fn swap(&self) -> Result<StepOutcome> {
        // With clients connected a queue is never replaced: what was drained early goes back into it.
        if self.task.live {
            return Ok(StepOutcome::default());
        }
        let seen = self.observe(self.with_bindings(self.task.resumed || self.task.restoring)).await?;
        let deletion = self.prove(&seen)?;
        failpoints::crash_at("agent.swap.proved");

        let channel = &mut self.channel().await?;
        let bindings = self.bindings(&seen);
        let placeholder = self.keep_exchanges_alive(channel, &bindings).await?;
        if !matches!(deletion, Deletion::Needless) {
            let if_empty = matches!(deletion, Deletion::IfEmpty);
            channel.call(&method::delete_queue(&self.plan.queue, if_empty)).await.map_err(|fault| match fault {
                Fault::Broker { code: Fault::PRECONDITION_FAILED, text } => Fault::Stale(text),
                other => other.lasting(),
            })?;
        }
        failpoints::crash_at("agent.swap.deleted");

        self.declare(channel, &seen).await?;
        failpoints::crash_at("agent.swap.declared");

        let mut shares = bindings.chunks(bindings.len().div_ceil(BINDING_CHANNELS).max(BINDINGS_A_CALL));
        let first = self.bind(channel, shares.next().unwrap_or_default());
        let others = shares.map(async |share| self.bind(&mut self.channel().await?, share).await);
        tokio::try_join!(first, try_join_all(others))?;
        failpoints::crash_at("agent.swap.bound");
        if let Some(placeholder) = placeholder {
            channel.call(&method::delete_exchange(&placeholder)).await?;
        }
        for exchange in self.plan.fragile_exchanges.iter().filter(|exchange| !exchange.ring.is_empty()) {
            self.probe().restore_ring(&self.task.vhost, exchange).await?;
        }

        let made = self.observe(self.with_bindings(false)).await?;
        verify::declaration(&made, self.target, &bindings, !self.puts_back())?;
        Ok(StepOutcome::default())
    }

    async fn bind(&self, channel: &mut Channel, bindings: &[&Binding]) -> Result<()> {
        for call in bindings.chunks(BINDINGS_A_CALL) {
            let bind = |(count, binding)| method::bind_queue(&self.plan.queue, binding, count == call.len());
            let frames: Vec<_> = (1..).zip(call.iter().copied()).flat_map(bind).collect();
            channel.call(&frames).await.map_err(Fault::lasting)?;
            // Thousands take minutes, which must not pass for a stall.
            self.progress.send_modify(|bound| *bound += call.len() as u64);
        }
        Ok(())
    }

    fn with_bindings(&self, evict: bool) -> TakeOver<'_> {
        let sources: BTreeSet<_> = self.plan.bindings.iter().map(|binding| binding.source.as_str()).collect();
        TakeOver { exchanges: Some(sources.into_iter().collect()), ..self.request(evict) }
    }

    /// Proves that deleting the queue loses nothing.
    fn prove(&self, seen: &Observation) -> Result<Deletion> {
        let Some(queue) = &seen.queue else { return Ok(Deletion::Needless) };
        let made_by_us = queue.r#type != self.source.r#type;
        if self.task.disposable && !self.task.breached {
            return Ok(Deletion::Regardless);
        }
        // A crash in mid-declare leaves a quorum queue with no members. Nothing is refilled before the swap is done.
        if made_by_us && queue.depth.is_none() && !self.task.breached {
            return Ok(Deletion::Regardless);
        }
        let depth = seen.depth()?.unwrap_or_default();
        let staged = if made_by_us || self.task.breached { 0 } else { self.manifest.held };
        if depth.messages() > staged {
            return Err(Fault::Stale(format!("{} messages arrived after the drain", depth.messages() - staged)));
        }
        Ok(match queue.r#type.as_str() {
            kind if made_by_us && kind == self.target.r#type => Deletion::Needless,
            "classic" if depth.ready == 0 => Deletion::IfEmpty,
            _ => Deletion::Regardless,
        })
    }

    /// The planned bindings and any made since, which the management API allows behind the fence.
    fn bindings<'a>(&'a self, seen: &'a Observation) -> Vec<&'a Binding> {
        let mut known = HashSet::new();
        let all = self.plan.bindings.iter().chain(&seen.bindings);
        all.filter(|binding| {
            !seen.missing_exchanges.contains(&binding.source) && known.insert(verify::identity(binding))
        })
        .collect()
    }

    /// An auto-delete exchange goes with its last binding, so bind something else to it meanwhile.
    async fn keep_exchanges_alive(&self, channel: &mut Channel, bindings: &[&Binding]) -> Result<Option<String>> {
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

    async fn declare(&self, channel: &mut Channel, seen: &Observation) -> Result<()> {
        let arguments = self.arguments(&seen.default_queue_type);
        let declare = method::declare_queue(&self.plan.queue, self.target.durable, self.target.auto_delete, &arguments);
        let mut tries = 1;
        loop {
            match channel.call(&declare).await {
                Err(fault @ Fault::Broker { code: Fault::INTERNAL_ERROR, .. })
                    if self.probe().all_nodes_run().await? =>
                {
                    if tries == DECLARE_TRIES {
                        return Err(Fault::Refused(fault.to_string()));
                    }
                }
                outcome => return outcome.map_err(Fault::lasting),
            }
            tries += 1;
            tokio::time::sleep(DECLARE_RETRY).await;
            *channel = self.channel().await?;
        }
    }

    fn arguments(&self, default_queue_type: &str) -> Vec<Argument> {
        let mut arguments = self.target.arguments.clone();
        let implied = self.target.r#type == "classic" && matches!(default_queue_type, "" | "classic");
        if !implied && !arguments.iter().any(|argument| argument.name == verify::TYPE_ARGUMENT) {
            arguments.push(method::text_argument(verify::TYPE_ARGUMENT, &self.target.r#type));
        }
        if !self.puts_back() && failpoints::fires("agent.swap.refuse") {
            arguments.push(method::text_argument("x-max-length", "not a number"));
        }
        arguments
    }
}
