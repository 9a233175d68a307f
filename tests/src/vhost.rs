//! A virtual host to load, and to read back from the broker.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use lapin::types::FieldTable;
use lapin::uri::{AMQPAuthority, AMQPUri, AMQPUserInfo};
use serde_json::{Value, json};

use crate::{Client, Management, Message, Node, PASSWORD, Ports, USERNAME, backlog, ensure_same, eventually, table};

pub struct Vhost {
    pub name: String,
    pub management: Management,
    /// Of each node.
    pub ports: Vec<Ports>,
    /// RabbitMQ 4 cannot.
    pub can_mirror: bool,
    declared: AtomicUsize,
}

impl Vhost {
    pub(crate) fn new(name: &str, nodes: &[Node]) -> Self {
        Self {
            name: name.into(),
            management: nodes[0].management.clone(),
            ports: nodes.iter().map(|node| node.ports).collect(),
            can_mirror: nodes[0].can_mirror,
            declared: AtomicUsize::new(0),
        }
    }

    /// Gives a user every permission here.
    pub async fn admit(&self, user: &str) -> Result<()> {
        let everything = json!({"configure": ".*", "write": ".*", "read": ".*"});
        self.management.put(&["permissions", &self.name, user], everything).await
    }

    /// Sets the policy `mirror`, of priority 0, on the queues that match.
    pub async fn mirror(&self, pattern: &str) -> Result<()> {
        self.policy("mirror", pattern, "queues", 0, json!({"ha-mode": "all", "ha-sync-mode": "automatic"})).await
    }

    pub async fn policy(&self, name: &str, pattern: &str, apply_to: &str, priority: i32, keys: Value) -> Result<()> {
        let policy = json!({"pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": keys});
        self.management.put(&["policies", &self.name, name], policy).await
    }

    /// Connects to the first node.
    pub async fn connect(&self) -> Result<Client> {
        self.connect_to(0).await
    }

    pub async fn connect_to(&self, node: usize) -> Result<Client> {
        self.connect_as(node, USERNAME, PASSWORD).await
    }

    pub async fn connect_as(&self, node: usize, username: &str, password: &str) -> Result<Client> {
        let userinfo = AMQPUserInfo { username: username.into(), password: password.into() };
        let authority = AMQPAuthority { userinfo, host: "127.0.0.1".into(), port: self.ports[node].amqp };
        Client::connect(AMQPUri { authority, vhost: self.name.clone(), ..AMQPUri::default() }, node).await
    }

    /// Declares a durable queue. The first is led by the first node, the second by the second, and so on around.
    pub async fn declare(&self, queue: &str, arguments: FieldTable) -> Result<()> {
        let client = self.connect_to(self.declared.fetch_add(1, Ordering::Relaxed) % self.ports.len()).await?;
        client.declare(queue, arguments).await?;
        client.close().await
    }

    pub async fn publish(&self, exchange: &str, messages: &[Message]) -> Result<()> {
        let client = self.connect().await?;
        client.publish(exchange, messages).await?;
        client.close().await
    }

    /// Declares a queue with no arguments and fills it with a [`backlog`].
    pub async fn load(&self, queue: &str, count: usize, size: usize) -> Result<Vec<Message>> {
        self.declare(queue, table([])).await?;
        let messages = backlog(queue, count, size);
        self.publish("", &messages).await?;
        Ok(messages)
    }

    /// Empties a queue.
    pub async fn take_all(&self, queue: &str) -> Result<Vec<Message>> {
        let client = self.connect().await?;
        let messages = client.take_all(queue).await?;
        client.close().await?;
        Ok(messages)
    }

    /// Empties a queue, and fails unless it has the type `kind` and held exactly `expected`.
    pub async fn expect(&self, queue: &str, kind: &str, expected: &[Message]) -> Result<()> {
        let found = &self.queue(queue).await?["type"];
        ensure!(found == kind, "{queue} should be a {kind} queue, and is {found}");
        ensure_same(expected, &self.take_all(queue).await?).with_context(|| format!("in the {kind} queue {queue}"))
    }

    /// Each queue as the management API lists it, by name.
    pub async fn queues(&self) -> Result<BTreeMap<String, Value>> {
        let queues = self.management.list(&["queues", &self.name]).await?;
        Ok(queues.into_iter().map(|queue| (queue["name"].as_str().unwrap_or_default().into(), queue)).collect())
    }

    pub async fn queue(&self, name: &str) -> Result<Value> {
        self.queues().await?.remove(name).with_context(|| format!("there is no queue {name}"))
    }

    /// The policy keys in effect on a quorum queue, once the statistics show it as one.
    pub async fn effective_policy(&self, name: &str) -> Result<Value> {
        eventually("the queue's policy", async || {
            let mut queue = self.management.get(&["queues", &self.name, name]).await?;
            ensure!(queue["type"] == "quorum" && !queue["effective_policy_definition"].is_null(), "it is {queue}");
            Ok(queue["effective_policy_definition"].take())
        })
        .await
    }

    /// The names of queues and exchanges, the bindings and the limits: what a migration leaves as it was.
    pub async fn topology(&self) -> Result<Vec<String>> {
        let mut lines: Vec<_> = self.queues().await?.keys().map(|name| format!("queue {name}")).collect();
        for exchange in self.management.list(&["exchanges", &self.name]).await? {
            lines.push(format!("exchange {} {}", exchange["name"], exchange["type"]));
        }
        for binding in self.management.list(&["bindings", &self.name]).await? {
            lines.push(format!("binding {binding}"));
        }
        for limits in self.management.list(&["vhost-limits", &self.name]).await? {
            let limits = limits["value"].as_object().into_iter().flatten();
            lines.extend(limits.map(|(name, value)| format!("limit {name} {value}")));
        }
        lines.sort();
        Ok(lines)
    }

    /// Fails unless the [`topology`](Self::topology) is `before`.
    pub async fn expect_topology(&self, before: &[String]) -> Result<()> {
        let now = self.topology().await?;
        let gone: Vec<_> = before.iter().filter(|line| now.binary_search(line).is_err()).collect();
        let added: Vec<_> = now.iter().filter(|line| before.binary_search(line).is_err()).collect();
        ensure!(now == before, "the topology of {} lost {gone:#?} and gained {added:#?}", self.name);
        Ok(())
    }

    /// Whether the host's connection limit is 0.
    pub async fn is_fenced(&self) -> Result<bool> {
        let limits = self.management.list(&["vhost-limits", &self.name]).await?;
        Ok(limits.iter().any(|limits| limits["value"]["max-connections"] == 0))
    }

    /// Waits until every mirrored queue has a synchronised mirror on each other node.
    pub async fn synchronised(&self) -> Result<()> {
        eventually("the mirrors to synchronise", async || {
            for (name, queue) in self.queues().await? {
                let mirrors = queue["synchronised_slave_nodes"].as_array().map(Vec::len);
                ensure!(mirrors.is_none_or(|mirrors| mirrors + 1 == self.ports.len()), "{name} has {mirrors:?}");
            }
            Ok(())
        })
        .await
    }

    pub async fn delete(self) -> Result<()> {
        self.management.delete(&["vhosts", &self.name]).await
    }
}
