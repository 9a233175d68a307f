//! The probe keeps the same contract as the simulated cluster. So does the other adapter, in `agentless`.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use async_trait::async_trait;
use lapin::ExchangeKind;
use lapin::options::{BasicAckOptions, ExchangeDeclareOptions};
use lapin::types::AMQPValue;
use quorate_broker_probe::Probe;
use quorate_core::model::PROBE_ABILITIES;
use quorate_engine::broker::Broker;
use quorate_proto::v1::{Abilities, Argument, Limits, value};
use quorate_service::settings::Credentials;
use quorate_simulator::cluster::Settings;
use quorate_simulator::contract::{Fixture, verify};
use quorate_tests::{Client, Cluster, Message, PASSWORD, USERNAME, Vhost, table, text};
use serde_json::json;

use crate::runner::shared;

#[test]
fn the_probe_keeps_the_contract() {
    shared(async |cluster| {
        // A node has one probe at a time.
        for agent in &mut cluster.agents {
            agent.kill();
        }
        let mut probes = Vec::<Arc<dyn Broker>>::new();
        for node in 0..cluster.nodes.len() {
            probes.push(Arc::new(probe(cluster, node)?));
            probes[node].health().await?;
        }
        hold_to_the_contract(cluster, probes, PROBE_ABILITIES).await
    });
}

/// There is a broker for each node. The second node is left dead.
pub async fn hold_to_the_contract(
    cluster: &mut Cluster,
    brokers: Vec<Arc<dyn Broker>>,
    abilities: Abilities,
) -> Result<()> {
    let host = cluster.vhost().await?;
    verify(&Real { cluster: RefCell::new(cluster), host, brokers, abilities, holders: RefCell::default() }).await
}

pub fn credentials() -> Credentials {
    Credentials { username: USERNAME.into(), password: PASSWORD.into() }
}

/// The probe runs one program, so a script gives `rabbitmqctl` its node's environment.
fn probe(cluster: &Cluster, node: usize) -> Result<Probe> {
    let quoted = |word: &std::ffi::OsStr| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"));
    let command = cluster.agent_cli(node).command();
    let variables = command.get_envs().filter_map(|(name, value)| Some(format!("{}={}", quoted(name), quoted(value?))));
    let script = cluster.directory().join(format!("rabbitmqctl-{node}"));
    fs::write(
        &script,
        format!("#!/bin/sh\nexec env -i {} rabbitmqctl \"$@\"\n", variables.collect::<Vec<_>>().join(" ")),
    )?;
    fs::set_permissions(&script, fs::Permissions::from_mode(0o700))?;
    Ok(Probe::start(script, credentials()))
}

struct Real<'a> {
    cluster: RefCell<&'a mut Cluster>,
    host: Vhost,
    brokers: Vec<Arc<dyn Broker>>,
    abilities: Abilities,
    holders: RefCell<Vec<Client>>,
}

#[async_trait(?Send)]
impl Fixture for Real<'_> {
    fn vhost(&self) -> &str {
        &self.host.name
    }

    fn broker(&self, node: usize) -> &dyn Broker {
        &*self.brokers[node]
    }

    fn abilities(&self) -> Abilities {
        self.abilities
    }

    fn mirrors(&self) -> bool {
        self.host.can_mirror
    }

    fn now(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
    }

    async fn declare(&self, queue: &str, node: usize, settings: &Settings) -> Result<()> {
        let field = |argument: &Argument| match argument.value.as_ref()?.kind.as_ref()? {
            value::Kind::Integer(number) => Some(AMQPValue::LongLongInt(*number)),
            value::Kind::Text(words) => Some(text(words)),
            _ => None,
        };
        let (client, arguments) = (self.host.connect_to(node).await?, settings.arguments());
        client.declare(queue, table(arguments.iter().filter_map(|it| Some((&*it.name, field(it)?))))).await?;
        client.close().await
    }

    async fn delete(&self, queue: &str) -> Result<()> {
        self.host.management.delete(&["queues", &self.host.name, queue]).await
    }

    async fn bind(&self, queue: &str, exchange: &str, auto_delete: bool) -> Result<()> {
        let client = self.host.connect().await?;
        let options = ExchangeDeclareOptions { durable: true, auto_delete, ..Default::default() };
        client.channel.exchange_declare(exchange.into(), ExchangeKind::Direct, options, table([])).await?;
        client.bind(queue, exchange, queue, table([])).await?;
        client.close().await
    }

    async fn publish(&self, exchange: &str, queue: &str, body: &[u8], ttl_ms: Option<u64>) -> Result<()> {
        let message = Message::new(queue, body).with(|properties| match ttl_ms {
            Some(ttl) => properties.with_expiration(ttl.to_string().into()),
            None => properties,
        });
        self.host.publish(exchange, &[message]).await
    }

    async fn take_all(&self, queue: &str) -> Result<Vec<(Vec<u8>, bool)>> {
        let (client, mut taken) = (self.host.connect().await?, Vec::new());
        while let Some(delivery) = client.get(queue).await? {
            delivery.ack(BasicAckOptions::default()).await?;
            taken.push((delivery.data, delivery.redelivered));
        }
        client.close().await.map(|()| taken)
    }

    async fn hold(&self, queue: &str, messages: usize) -> Result<()> {
        let client = self.host.connect().await?;
        for _ in 0..messages {
            client.get(queue).await?.context("it is empty")?;
        }
        self.holders.borrow_mut().push(client);
        Ok(())
    }

    async fn can_connect(&self) -> bool {
        self.host.connect().await.is_ok()
    }

    async fn set_limits(&self, limits: Limits) -> Result<()> {
        for (name, limit) in [("max-connections", limits.max_connections), ("max-queues", limits.max_queues)] {
            let path = ["vhost-limits", &self.host.name, name];
            self.host.management.put(&path, json!({"value": limit.unwrap_or(-1)})).await?;
        }
        Ok(())
    }

    async fn kill_second_node(&self) -> Result<()> {
        self.cluster.borrow_mut().nodes[1].process.kill();
        Ok(())
    }
}
