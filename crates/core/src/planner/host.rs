//! One virtual host, indexed for the checks: each queue as it is, and as it would become.

use std::collections::HashMap;

use quorate_proto::v1::{
    Abilities, Binding, Consumer, Declaration, Depth, Exchange, Inventory, NodeHealth, Options, Policy, Queue, Reason,
    Vhost,
};

use super::causes::Cause;
use super::declaration::{self, CLASSIC, QUORUM};
use super::findings::{Observation, shell_name};
use super::options::Thresholds;
use super::policy::{Matches, Policies};
use super::release;
use crate::model::Backlog;

pub struct Host<'a> {
    pub inventory: &'a Inventory,
    pub options: &'a Options,
    pub thresholds: &'a Thresholds,
    pub vhost: &'a Vhost,
    pub abilities: Abilities,
    /// A definitions file is planned for RabbitMQ 3, whatever wrote it.
    pub is_on_4: bool,
    pub policies: Policies<'a>,
    /// In order of name.
    pub subjects: Vec<Subject<'a>>,
    pub queue_ids: HashMap<&'a str, usize>,
    pub exchanges: HashMap<&'a str, &'a Exchange>,
}

/// A queue under consideration.
pub struct Subject<'a> {
    /// Its index among the host's subjects.
    pub id: usize,
    pub queue: &'a Queue,
    pub matches: Matches,
    pub now: Declaration,
    /// What it becomes if the run takes it. Absent when it is not eligible.
    pub target: Option<Declaration>,
    pub bindings: Vec<&'a Binding>,
    pub consumers: Vec<&'a Consumer>,
    is_mirrored: bool,
    /// Whether the options ask for a queue that is mirrored as this one is.
    is_asked_for: bool,
}

impl<'a> Host<'a> {
    pub fn new(vhost: &'a Vhost, inventory: &'a Inventory, options: &'a Options, thresholds: &'a Thresholds) -> Self {
        let policies = Policies::new(vhost).of_release(&inventory.broker_version);
        let is_on_4 = !inventory.offline && release::is_4(&inventory.broker_version);
        let mut queues: Vec<_> = vhost.queues.iter().collect();
        queues.sort_by_key(|queue| &queue.name);
        let subject = |(id, queue): (usize, &'a Queue)| {
            let matches = policies.matching(&queue.name);
            let policy = match inventory.offline {
                true => policies.effective(&matches, &queue.r#type),
                false => queue.effective_policy.clone(),
            };
            let now = declaration::current(queue, policy);
            // RabbitMQ 4 keeps a policy's mirroring keys, and ignores them.
            let is_mirrored =
                !is_on_4 && now.r#type == CLASSIC && !queue.exclusive && now.effective_policy.contains_key("ha-mode");
            let is_asked_for = is_mirrored || is_on_4 || options.include_unmirrored;
            let (bindings, consumers) = (Vec::new(), Vec::new());
            Subject { id, queue, matches, now, target: None, bindings, consumers, is_mirrored, is_asked_for }
        };
        let mut subjects: Vec<_> = queues.into_iter().enumerate().map(subject).collect();
        let queue_ids: HashMap<_, _> = subjects.iter().map(|subject| (subject.name(), subject.id)).collect();
        for binding in &vhost.bindings {
            let queue = binding.destination.as_ref().filter(|destination| !destination.is_exchange);
            if let Some(&id) = queue.and_then(|queue| queue_ids.get(queue.name.as_str())) {
                subjects[id].bindings.push(binding);
            }
        }
        for consumer in &vhost.consumers {
            if let Some(&id) = queue_ids.get(consumer.queue.as_str()) {
                subjects[id].consumers.push(consumer);
            }
        }
        let exchanges = vhost.exchanges.iter().map(|exchange| (exchange.name.as_str(), exchange)).collect();
        // An adapter that states no abilities has none.
        let abilities = inventory.abilities.unwrap_or_default();
        Self { inventory, options, thresholds, vhost, abilities, is_on_4, policies, subjects, queue_ids, exchanges }
    }

    /// Aims every eligible queue at a quorum queue.
    pub fn target_quorum(&mut self) {
        for subject in self.subjects.iter_mut().filter(|subject| subject.ineligibility().is_none()) {
            let policy = self.policies.effective(&subject.matches, QUORUM);
            subject.target = Some(declaration::as_quorum(subject.queue, policy));
        }
    }

    /// Aims each quorum queue that was classic at its original declaration, under today's policies.
    pub fn target_originals(&mut self, originals: &HashMap<&str, &Declaration>) {
        for subject in self.subjects.iter_mut().filter(|subject| subject.now.r#type == QUORUM) {
            if let Some(&original) = originals.get(subject.name()).filter(|original| original.r#type == CLASSIC) {
                let policy = self.policies.effective(&subject.matches, CLASSIC);
                subject.target = Some(declaration::with_policy(original.clone(), policy));
            }
        }
    }

    /// The eligible queues, each with its target.
    pub fn candidates(&self) -> impl Iterator<Item = (&Subject<'a>, &Declaration)> {
        self.subjects.iter().filter_map(|subject| Some((subject, subject.target.as_ref()?)))
    }

    /// The nodes that answered, by name.
    pub fn healths(&self) -> impl Iterator<Item = (&'a str, &'a NodeHealth)> + use<'a> {
        self.inventory.nodes.iter().filter_map(|node| Some((node.name.as_str(), node.health.as_ref()?)))
    }

    /// How many members a new quorum queue gets by default. None if unknown.
    pub fn quorum_group_size(&self) -> Option<u32> {
        let sizes = self.healths().map(|(_, health)| health.quorum_group_size);
        sizes.chain(self.inventory.scratch_queue.iter().map(|scratch| scratch.replicas)).filter(|&size| size > 0).min()
    }

    /// Whether a policy can apply to one type of queue. A definitions file is planned for a release where it can.
    pub fn has_scopes_by_type(&self) -> bool {
        self.inventory.offline || release::parse(&self.inventory.broker_version).is_none_or(|it| it >= [3, 12, 0])
    }

    pub fn memory_budget(&self) -> u64 {
        let limits = self.healths().map(|(_, health)| health.memory_limit).filter(|&limit| limit > 0);
        limits.map(|limit| limit / 4).fold(self.thresholds.memory_budget, u64::min)
    }

    /// The largest backlog that is browsed. None if the adapter cannot browse.
    pub fn browse_limit(&self) -> Option<u64> {
        self.abilities.browses.then_some(self.thresholds.browse_limit)
    }

    /// Whether the login is known to lack the tag.
    pub fn login_lacks(&self, tag: &str) -> bool {
        self.inventory.login.as_ref().is_some_and(|login| !login.tags.iter().any(|held| held == tag))
    }

    pub fn shell_name(&self) -> String {
        shell_name(Some(&self.vhost.name), "VHOST")
    }

    /// The broker shows an unset default as "undefined".
    pub fn default_queue_type(&self) -> Option<&'a str> {
        Some(self.vhost.default_queue_type.as_str()).filter(|name| !matches!(*name, "" | "undefined"))
    }
}

impl<'a> Subject<'a> {
    pub fn name(&self) -> &'a str {
        &self.queue.name
    }

    pub fn shows(&self, cause: &'static Cause) -> Observation {
        cause.on("queue", self.name())
    }

    pub fn messages(&self) -> Option<u64> {
        self.queue.depth.as_ref().map(Depth::messages)
    }

    pub fn bytes(&self) -> Option<u64> {
        self.queue.depth.as_ref().filter(|_| !self.queue.bytes_unknown).map(Depth::bytes)
    }

    /// The policy, not the operator policy, that applies to it as a queue of this type, and that policy's rank.
    pub fn policy(&self, host: &Host<'a>, kind: &str) -> Option<(usize, &'a Policy)> {
        host.policies.layers[0].applicable(&self.matches[0], kind).next()
    }

    pub fn may_hold_messages(&self) -> bool {
        self.messages() != Some(0)
    }

    /// Broker memory that the whole backlog takes while unacknowledged, leaving out bodies of unknown size.
    pub fn memory_cost(&self) -> Option<u64> {
        Some(crate::model::memory_cost(self.messages()?, self.bytes().unwrap_or(0)))
    }

    pub fn is_mirrored(&self) -> bool {
        self.is_mirrored
    }

    pub fn is_mqtt_session(&self) -> bool {
        self.name().starts_with("mqtt-subscription-")
    }

    pub fn ends_with_clients(&self) -> bool {
        self.queue.exclusive || (self.queue.auto_delete && !self.consumers.is_empty())
    }

    /// The broker refuses the first kind of name in a declaration, and strips line breaks from the second.
    pub fn has_reserved_name(&self) -> bool {
        self.name().starts_with("amq.") || self.name().contains(['\r', '\n'])
    }

    /// Why it cannot become a quorum queue, whatever the options.
    pub fn ineligibility(&self) -> Option<Reason> {
        let (code, text) = match self.queue {
            queue if queue.r#type == QUORUM => ("already-quorum", "It is already a quorum queue."),
            queue if queue.r#type != CLASSIC => ("not-classic", "It is not a classic queue."),
            queue if queue.exclusive => ("exclusive", "It is exclusive to one connection."),
            _ if !self.is_asked_for => ("not-mirrored", "No policy mirrors it."),
            _ if self.has_reserved_name() => ("reserved-name", "Clients may not declare a queue of this name."),
            queue if !queue.durable => ("not-durable", "It is not durable, as a quorum queue must be."),
            queue if queue.auto_delete => ("deletes-itself", "It is auto-delete, which a quorum queue cannot be."),
            _ => return None,
        };
        Some(Reason { code: code.into(), text: text.into() })
    }
}
