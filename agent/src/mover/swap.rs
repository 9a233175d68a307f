//! Replaces a drained queue, and gives the new one the old one's bindings.

use std::time::Duration;

use quorate_core::model::Backlog;
use quorate_engine::failpoints;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Argument, Bindings, StepOutcome};

use super::evidence::Identity;
use super::{Attempt, verify};
use crate::amqp::{Channel, method};
use crate::fault::{Fault, Result};
use crate::node::Observation;

/// An internal error passes when a node is starting or stopping, and lasts when another queue has the internal name.
const DECLARE_TRIES: u32 = 4;
const DECLARE_RETRY: Duration = Duration::from_secs(1);

/// What to do with the queue that has the name now.
#[derive(Clone, Copy, PartialEq)]
enum Disposal {
    ThereIsNone,
    Keep,
    DeleteIfEmpty,
    Delete,
}

impl Attempt<'_> {
    pub(super) async fn swap(&self) -> Result<Kind> {
        let is_repeat = self.task.resumed || self.task.restoring || self.task.swapped;
        let seen = self.observe(self.with_bindings(is_repeat)).await?;
        let identity = self.identify(&seen, self.manifest);
        let unnoted = self.unnoted_bindings(&seen);
        if !unnoted.is_empty() && !self.is_in_place() {
            return Ok(Kind::Bound(Bindings { bindings: unnoted.into_iter().cloned().collect() }));
        }
        let disposal = self.prove(&seen, identity)?;
        let is_in_queue = self.manifest.segments.iter().any(|segment| segment.nodes.is_empty() && segment.messages > 0);
        if disposal == Disposal::Delete && is_in_queue && !self.stage.temporary.exists().await? {
            return Err(Fault::Refused("its temporary queue was deleted".into()));
        }
        failpoints::crash_at("agent.swap.proved");

        // Clients may have changed the bindings of a queue that they have been using.
        let is_ready = self.is_in_place() && matches!(identity, Identity::Source { .. } | Identity::Target);
        let made = if is_ready { seen } else { self.replace(&seen, disposal, is_repeat).await? };
        let Some(queue) = &made.queue else { return Err(Fault::Unavailable("the new queue has vanished".into())) };
        if !self.is_in_place() {
            verify::require(self.compare(&made))?;
        }

        let mut outcome = StepOutcome { queue_type: queue.r#type.clone(), ..StepOutcome::default() };
        if self.manifest.messages() > 0 || self.is_in_place() {
            let is_spoilt = self.task.disposable && made.label == self.task.label;
            outcome.position_known = self.identify(&made, self.manifest) != Identity::Target || is_spoilt;
            outcome.label = self.label_as_target((!outcome.position_known).then_some(&made.label)).await?;
            failpoints::crash_at("agent.swap.labelled");
        }
        if self.task.swapped && outcome.label != self.task.label && self.may_have_handed_on(queue) {
            outcome.possibly_repeated =
                if self.task.position_known { self.task.confirmed } else { self.manifest.messages() };
        }
        self.done(outcome)
    }

    /// Proves that deleting the queue loses nothing.
    fn prove(&self, seen: &Observation, identity: Identity) -> Result<Disposal> {
        let Some(queue) = &seen.queue else { return Ok(Disposal::ThereIsNone) };
        if self.is_stillborn(seen) || (seen.is_dead() && self.is_sealed(seen)) {
            return Ok(Disposal::Delete);
        }
        let depth = seen.depth()?.unwrap_or_default();
        let is_spoilt = self.task.disposable && (identity != Identity::Target || seen.label == self.task.label);
        let is_from_an_earlier_try = match identity {
            Identity::Target => true,
            Identity::Stranger => {
                queue.r#type != self.source.r#type
                    && depth.messages() == 0
                    && verify::same_arguments(queue, self.target)
            }
            Identity::Missing | Identity::Source { .. } => false,
        };
        if self.is_in_place() || (is_from_an_earlier_try && self.has_target_type(seen) && !is_spoilt) {
            return Ok(Disposal::Keep);
        }

        let copies = if self.task.disposable && self.is_sealed(seen) {
            self.manifest.messages() + u64::from(self.manifest.expiring)
        } else if self.holds_only_what_was_browsed(seen, identity, depth) {
            self.manifest.held
        } else {
            0
        };
        if depth.messages() > copies {
            return Err(Fault::Stale(format!("it holds {} messages that the stage may lack", depth.messages())));
        }
        // A member that is away would come back with the old queue's log, and could impose it on the new one.
        let mut members = queue.replicas.iter().chain([&queue.leader]).filter(|_| queue.r#type == "quorum");
        if let Some(away) = members.find(|&node| self.task.nodes.contains(node) && !seen.running_nodes.contains(node)) {
            return Err(Fault::Unavailable(format!("{away} has stopped: start it")));
        }
        Ok(if seen.is_classic() && depth.ready == 0 { Disposal::DeleteIfEmpty } else { Disposal::Delete })
    }

    /// Returns the queue as it is afterwards.
    async fn replace(&self, seen: &Observation, disposal: Disposal, is_repeat: bool) -> Result<Observation> {
        let channel = &mut self.channel().await?;
        let bindings = self.wanted_bindings(seen);
        let placeholder = self.keep_exchanges_alive(channel, &bindings).await?;
        if matches!(disposal, Disposal::DeleteIfEmpty | Disposal::Delete) {
            let delete = method::delete_queue(&self.plan.queue, disposal == Disposal::DeleteIfEmpty);
            channel.call(&delete).await.map_err(|fault| match fault {
                Fault::Broker { code: Fault::PRECONDITION_FAILED, text } => Fault::Stale(text),
                other => other.lasting(),
            })?;
        }
        failpoints::crash_at("agent.swap.deleted");

        if disposal != Disposal::Keep {
            if is_repeat {
                self.probe().remove_orphans(&self.task.vhost, &self.plan.queue).await?;
            }
            self.declare(channel, seen).await?;
        }
        failpoints::crash_at("agent.swap.declared");

        self.bind(channel, &bindings).await?;
        failpoints::crash_at("agent.swap.bound");
        if let Some(placeholder) = placeholder {
            channel.call(&method::delete_exchange(&placeholder)).await?;
        }
        self.restore_rings().await?;

        let made = self.observe(self.with_bindings(false)).await?;
        // Someone else deleted or declared the queue meanwhile, which another try deals with.
        if !self.is_in_place() && (!self.has_target_type(&made) || !self.missing_bindings(&made).is_empty()) {
            return Err(Fault::Lost("the queue was changed from outside during its swap".into()));
        }
        Ok(made)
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
                // Someone else has declared the name since it was deleted.
                Err(Fault::Broker { code: Fault::PRECONDITION_FAILED, text }) if text.contains("inequivalent") => {
                    return Err(Fault::Stale(text));
                }
                outcome => return outcome.map_err(Fault::lasting),
            }
            tries += 1;
            self.probe().remove_orphans(&self.task.vhost, &self.plan.queue).await?;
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
