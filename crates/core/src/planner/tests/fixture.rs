//! A healthy cluster of three nodes, with one host whose queues are mirrored unless named `plain...`.

use quorate_proto::v1::*;
use serde_json::{Value as Json, json};

use crate::model::PROBE_ABILITIES;
use crate::planner::{Planned, Thresholds, plan, policy::Policies};

pub struct Setup {
    pub inventory: Inventory,
    pub vhost: Vhost,
    pub options: Options,
    pub thresholds: Thresholds,
}

impl Setup {
    pub fn new() -> Self {
        let disk = || Some(Disk { path: "/data".into(), free_bytes: 1 << 40, total_bytes: 1 << 41 });
        let health = NodeHealth {
            broker_version: "3.13.7".into(),
            data_disk: disk(),
            state_disk: disk(),
            shared_disk: true,
            memory_used: 1 << 27,
            memory_limit: 1 << 33,
            relaxed_redeclaration: true,
            quorum_group_size: 3,
            ..Default::default()
        };
        let node = |name: &str| Node {
            name: name.into(),
            running: true,
            ready: true,
            health: Some(health.clone()),
            ..Default::default()
        };
        let login = Login {
            name: "operator".into(),
            tags: vec!["administrator".into()],
            permissions: Some(Permissions { configure: ".*".into(), write: ".*".into(), read: ".*".into() }),
            ..Default::default()
        };
        let nodes = ["a", "b", "c"].map(node).into();
        let inventory = Inventory {
            broker_version: "3.13.7".into(),
            nodes,
            login: Some(login),
            abilities: Some(PROBE_ABILITIES),
            ..Default::default()
        };
        let vhost = Vhost { name: "shop".into(), ..Default::default() };
        let mut setup = Self { inventory, vhost, options: Options::default(), thresholds: Thresholds::default() };
        setup.policy("mirror", "^(?!plain)", "queues", 0, json!({"ha-mode": "all"}));
        setup
    }

    /// Reached by an adapter that publishes each message again, with the login that it needs.
    pub fn republishing() -> Self {
        let mut setup = Self::new();
        let [keeps_messages_whole, keeps_bindings_whole, browses] = [false; 3];
        setup.inventory.abilities =
            Some(Abilities { keeps_messages_whole, keeps_bindings_whole, browses, ..PROBE_ABILITIES });
        setup.login().tags.push("impersonator".into());
        setup
    }

    pub fn login(&mut self) -> &mut Login {
        self.inventory.login.as_mut().unwrap()
    }

    /// A durable classic queue of 100-byte messages. Leaders go round the nodes.
    pub fn queue(&mut self, name: &str, ready: u64, arguments: Json) -> &mut Queue {
        let position = self.vhost.queues.len();
        let argument = |(name, value): (String, _)| Argument {
            encoded: name.clone().into(),
            name,
            value: Some(value),
            ..Argument::default()
        };
        self.vhost.queues.push(Queue {
            name: name.into(),
            r#type: "classic".into(),
            durable: true,
            arguments: values(arguments).map(argument).collect(),
            leader: self.inventory.nodes[position % self.inventory.nodes.len()].name.clone(),
            depth: Some(Depth { ready, ready_bytes: ready * 100, ..Default::default() }),
            ..Default::default()
        });
        &mut self.vhost.queues[position]
    }

    pub fn policy(&mut self, name: &str, pattern: &str, apply_to: &str, priority: i64, definition: Json) {
        let (name, pattern, apply_to) = (name.into(), pattern.into(), apply_to.into());
        self.vhost.policies.push(Policy {
            name,
            pattern,
            apply_to,
            priority,
            definition: values(definition).collect(),
        });
    }

    pub fn exchange(&mut self, name: &str, kind: &str) -> &mut Exchange {
        self.vhost.exchanges.insert(0, Exchange { name: name.into(), r#type: kind.into(), ..Default::default() });
        &mut self.vhost.exchanges[0]
    }

    /// The destination is an exchange if one has that name.
    pub fn bind(&mut self, source: &str, key: &str, destination: &str) {
        let is_exchange = self.vhost.exchanges.iter().any(|exchange| exchange.name == destination);
        let destination = Some(Destination { name: destination.into(), is_exchange });
        let binding = Binding { source: source.into(), destination, routing_key: key.into(), arguments: Vec::new() };
        self.vhost.bindings.push(binding);
    }

    pub fn consume(&mut self, queue: &str) -> &mut Consumer {
        self.vhost.consumers.insert(0, Consumer { queue: queue.into(), ..Default::default() });
        &mut self.vhost.consumers[0]
    }

    pub fn health(&mut self, node: usize) -> &mut NodeHealth {
        self.inventory.nodes[node].health.as_mut().unwrap()
    }

    pub fn accept(&mut self, codes: &[&str]) {
        self.options.accept = codes.iter().map(ToString::to_string).collect();
    }

    /// With each queue's policy applied, as the broker would report it.
    pub fn taken(&self) -> Inventory {
        let policies = Policies::new(&self.vhost).of_release(&self.inventory.broker_version);
        let mut vhost = self.vhost.clone();
        for queue in &mut vhost.queues {
            queue.effective_policy = policies.effective(&policies.matching(&queue.name), &queue.r#type);
        }
        Inventory { vhost: Some(vhost), ..self.inventory.clone() }
    }

    pub fn plan(&self) -> Planned {
        plan(&self.taken(), &self.options, &self.thresholds)
    }

    pub fn blockers(&self) -> Vec<String> {
        self.plan().codes(Severity::Blocker)
    }
}

impl Planned {
    pub fn codes(&self, severity: Severity) -> Vec<String> {
        let findings = self.plan.findings.iter().filter(|finding| finding.severity() == severity);
        findings.map(|finding| finding.code.clone()).collect()
    }

    pub fn finding(&self, code: &str) -> &Finding {
        self.plan.findings.iter().find(|finding| finding.code == code).unwrap()
    }

    pub fn step(&self, queue: &str) -> &Move {
        self.work.moves.iter().find(|step| step.queue == queue).unwrap()
    }

    pub fn moved(&self) -> Vec<&str> {
        let mut queues: Vec<_> = self.work.moves.iter().map(|step| step.queue.as_str()).collect();
        queues.sort();
        queues
    }
}

pub fn values(object: Json) -> impl Iterator<Item = (String, Value)> {
    let Json::Object(object) = object else { panic!("not an object") };
    object.into_iter().map(|(key, json)| (key, crate::definitions::value(json)))
}

pub fn dead_letters_to(queue: &str) -> Json {
    json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
}
