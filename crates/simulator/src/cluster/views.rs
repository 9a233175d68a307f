//! What the cluster shows of itself.

use std::collections::BTreeMap;

use quorate_core::model::PROBE_ABILITIES;
use quorate_core::{Fault, Ledger, Observation, Result};
use quorate_engine::broker::Look;
use quorate_proto::v1::{self, Depth, Disk, Inventory, Login, NodeHealth, Permissions, Policy, Value, value};

use super::{Message, NODES, Queue, State, VERSION};

fn names(nodes: impl Iterator<Item = usize>) -> Vec<String> {
    nodes.map(|node| NODES[node].into()).collect()
}

fn mirroring() -> BTreeMap<String, Value> {
    [("ha-mode".into(), Value { kind: Some(value::Kind::Text("all".into())) })].into()
}

impl State {
    pub(super) fn health(&self, node: usize) -> NodeHealth {
        NodeHealth {
            broker_version: VERSION.into(),
            data_disk: Some(Disk { path: "/data".into(), free_bytes: 1 << 40, total_bytes: 1 << 41 }),
            memory_used: 1 << 27,
            memory_limit: 1 << 33,
            relaxed_redeclaration: true,
            max_message_size: 1 << 27,
            quorum_group_size: NODES.len() as u32,
            expired_messages: self.nodes[node].expired_messages,
            ..NodeHealth::default()
        }
    }

    pub(super) fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        let everything = || ".*".to_owned();
        let others = self.vhosts.keys().filter(|&other| other_vhosts && other != vhost);
        Ok(Inventory {
            broker_version: VERSION.into(),
            khepri_enabled: Some(false),
            login: Some(Login {
                name: "operator".into(),
                tags: vec!["administrator".into()],
                permissions: Some(Permissions { configure: everything(), write: everything(), read: everything() }),
                topic_permissions: Vec::new(),
            }),
            vhost: Some(self.describe_vhost(vhost)?),
            other_vhosts: others.map(|other| self.describe_vhost(other)).collect::<Result<_>>()?,
            abilities: Some(PROBE_ABILITIES),
            ..Inventory::default()
        })
    }

    fn describe_vhost(&self, name: &str) -> Result<v1::Vhost> {
        let vhost = self.vhost(name)?;
        let queues = || self.queues.iter().filter(|queue| queue.vhost == name);
        let clients = || self.channels.values().filter(|channel| channel.client && channel.vhost == name);
        let read = clients().filter_map(|client| queues().find(|queue| client.queue == Some(queue.id())));
        let exchanges = self.exchanges.iter().filter(|exchange| exchange.vhost == name).map(|exchange| v1::Exchange {
            name: exchange.name.clone(),
            r#type: "direct".into(),
            durable: exchange.durable,
            auto_delete: exchange.auto_delete,
            ..v1::Exchange::default()
        });
        let with_backlog = |queue: &Queue| {
            let mut described = self.describe(queue);
            let redelivered = queue.ready.iter().rposition(|message| message.redelivered).map_or(0, |last| last + 1);
            described.depth.iter_mut().for_each(|depth| depth.redelivered = redelivered as u64);
            described.head_expires = queue.ready.front().is_some_and(|head| head.deadline.is_some());
            described
        };
        let (pattern, apply_to) = ("^(?!plain)".into(), "queues".into());
        Ok(v1::Vhost {
            name: name.into(),
            default_queue_type: vhost.default_queue_type.clone(),
            limits: Some(vhost.limits),
            queues: queues().map(with_backlog).collect(),
            exchanges: exchanges.collect(),
            bindings: self.routes.iter().filter(|it| it.vhost == name).map(|route| route.binding.clone()).collect(),
            policies: vec![Policy { name: "mirror".into(), pattern, apply_to, priority: 0, definition: mirroring() }],
            consumers: read.map(|queue| v1::Consumer { queue: queue.name.clone(), ..Default::default() }).collect(),
            connections: clients().count() as u32,
            ..v1::Vhost::default()
        })
    }

    fn describe(&self, queue: &Queue) -> v1::Queue {
        let bytes = |message: &Message| message.body.len() as u64;
        let depth = Depth {
            ready: queue.ready.len() as u64,
            unacknowledged: queue.held.len() as u64,
            ready_bytes: queue.ready.iter().map(bytes).sum(),
            unacknowledged_bytes: queue.held.iter().map(|held| bytes(&held.message)).sum(),
            redelivered: 0,
        };
        let is_replica = |&node: &usize| queue.settings.quorum || (queue.is_mirrored() && self.is_running(node));
        v1::Queue {
            name: queue.name.clone(),
            r#type: queue.settings.queue_type().into(),
            durable: true,
            arguments: queue.arguments.clone(),
            effective_policy: if queue.is_mirrored() { mirroring() } else { BTreeMap::new() },
            leader: NODES[queue.leader].into(),
            replicas: names((0..NODES.len()).filter(|&node| node != queue.leader).filter(is_replica)),
            depth: self.answers(queue).then_some(depth),
            ..v1::Queue::default()
        }
    }

    /// Whether the fence is up, and the node has not seen it lifted.
    pub(super) fn fence_holds(&self, node: usize, vhost: &str) -> bool {
        self.is_fenced(vhost) && self.vhosts.get(vhost).is_some_and(|vhost| vhost.saw_lift[node] != Some(true))
    }

    pub(super) fn observe(&mut self, node: usize, look: &Look, is_audit: bool) -> Result<Observation> {
        let (vhost, name) = (look.at.vhost, look.at.queue);
        let default_queue_type = self.vhost(vhost)?.default_queue_type.clone();
        if look.evict {
            self.close_all(|channel| channel.key.as_deref() == Some(look.at.key));
        }
        if look.barrier {
            let quorum_queue = self.queue(vhost, name).filter(|queue| queue.settings.quorum).map(Queue::id);
            self.land_publishes(quorum_queue);
            look.ledger.iter().for_each(|ledger| self.fetch_ledger(node, ledger));
        }
        self.advance_to(self.now);
        if let Some(index) = self.find(vhost, name) {
            self.queues[index].seen = self.serial;
            self.queues[index].awaits_audit &= !is_audit;
        }

        let queue = self.queue(vhost, name);
        if queue.is_some_and(|queue| !queue.settings.quorum && !self.is_running(queue.leader)) {
            return Err(Fault::unavailable("the queue's node is down"));
        }
        let absent = queue.filter(|queue| is_audit || !self.answers(queue)).into_iter().flat_map(|it| &it.absent);
        let routes = self.routes.iter().filter(|route| look.exchanges.is_some() && route.leads_to(vhost, name, false));
        let missing = look.exchanges.iter().flatten().filter(|exchange| !self.has_exchange(vhost, exchange));
        let ledger = look.ledger.as_ref().and_then(|ledger| self.nodes[node].ledgers.get(ledger));
        let is_valid = |term: &Option<u64>| term.is_none() || *term == queue.map(|queue| queue.term);
        Ok(Observation {
            limits_deliveries: false,
            queue: queue.map(|queue| self.describe(queue)),
            label: queue.map(|queue| queue.label.clone()).unwrap_or_default(),
            absent_members: names(absent.copied().filter(|&node| self.is_running(node))),
            bindings: routes.map(|route| route.binding.clone()).collect(),
            missing_exchanges: missing.map(|&exchange| exchange.into()).collect(),
            ledger: ledger.filter(|(_, term)| is_valid(term)).map(|(ledger, _)| *ledger),
            consumer_timeout_ms: Some(1_800_000),
            default_queue_type,
            quorum_group_size: Some(NODES.len()),
            nodes: NODES.len(),
            running_nodes: names(self.running()),
            partitioned: false,
            fenced: self.fence_holds(node, vhost),
        })
    }

    /// Moves it to this node. Of several, the furthest wins, and then the one that claims less.
    fn fetch_ledger(&mut self, node: usize, name: &str) {
        let copies = self.nodes.iter_mut().filter_map(|node| node.ledgers.remove(name));
        if let Some(furthest) = copies.max_by_key(|&(Ledger { position, exact }, _)| (position, !exact)) {
            self.nodes[node].ledgers.insert(name.into(), furthest);
        }
    }
}
