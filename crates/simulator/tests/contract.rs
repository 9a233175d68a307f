//! The contract, as the simulated cluster keeps it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use quorate_core::Fault;
use quorate_core::model::PROBE_ABILITIES;
use quorate_engine::broker::Broker;
use quorate_proto::v1::{Abilities, Limits};
use quorate_simulator::cluster::{Adapter, Cluster, Exchange, Settings, message};
use quorate_simulator::contract::{Fixture, verify};
use quorate_simulator::gate::{Call, Gate};

const VHOST: &str = "contract";

/// Loses nothing.
struct Sound;

#[async_trait]
impl Gate for Sound {
    async fn before(&self, _: Call<'_>) -> quorate_core::Result<()> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok(())
    }

    async fn after(&self, _: Call<'_>, _: Option<&Fault>) -> quorate_core::Result<()> {
        Ok(())
    }
}

struct Simulated {
    cluster: Cluster,
    brokers: [Adapter; 2],
}

#[async_trait(?Send)]
impl Fixture for Simulated {
    fn vhost(&self) -> &str {
        VHOST
    }

    fn broker(&self, node: usize) -> &dyn Broker {
        &self.brokers[node]
    }

    fn abilities(&self) -> Abilities {
        PROBE_ABILITIES
    }

    fn mirrors(&self) -> bool {
        true
    }

    fn now(&self) -> u64 {
        self.cluster.now()
    }

    async fn declare(&self, queue: &str, node: usize, settings: &Settings) -> Result<()> {
        Ok(self.cluster.state().declare_queue(node, VHOST, queue, &settings.arguments())?)
    }

    async fn delete(&self, queue: &str) -> Result<()> {
        ensure!(self.cluster.state().delete(VHOST, queue), "{queue} is missing");
        Ok(())
    }

    async fn bind(&self, queue: &str, exchange: &str, auto_delete: bool) -> Result<()> {
        let mut state = self.cluster.state();
        state.declare_exchange(Exchange { vhost: VHOST.into(), name: exchange.into(), durable: true, auto_delete });
        ensure!(state.bind_queue(VHOST, exchange, queue, queue), "{queue} is missing");
        Ok(())
    }

    async fn publish(&self, exchange: &str, queue: &str, body: &[u8], ttl_ms: Option<u64>) -> Result<()> {
        let message = message(body.to_vec(), self.now(), ttl_ms);
        ensure!(self.cluster.state().publish(VHOST, exchange, queue, message), "it was not confirmed");
        Ok(())
    }

    async fn take_all(&self, queue: &str) -> Result<Vec<(Vec<u8>, bool)>> {
        let client = self.cluster.state().connect(0, VHOST).context("it is fenced")?;
        let mut taken = Vec::new();
        while let Some(message) = { self.cluster.state().fetch(client, queue) } {
            self.cluster.state().acknowledge(client);
            taken.push((message.body.into(), message.redelivered));
        }
        self.cluster.state().disconnect(client);
        Ok(taken)
    }

    async fn hold(&self, queue: &str, messages: usize) -> Result<()> {
        let mut state = self.cluster.state();
        let client = state.connect(0, VHOST).context("it is fenced")?;
        (0..messages).try_for_each(|_| state.fetch(client, queue).map(drop).context("it is empty"))
    }

    async fn can_connect(&self) -> bool {
        let mut state = self.cluster.state();
        state.connect(0, VHOST).map(|client| state.disconnect(client)).is_some()
    }

    async fn set_limits(&self, limits: Limits) -> Result<()> {
        self.cluster.state().set_limits(VHOST, limits);
        Ok(())
    }

    async fn kill_second_node(&self) -> Result<()> {
        self.cluster.state().kill(&[1]);
        Ok(())
    }
}

/// The seed decides only which liberties the cluster takes.
#[tokio::test(start_paused = true)]
async fn the_simulated_cluster_keeps_the_contract() {
    for seed in 0..20 {
        let cluster = Cluster::new(seed);
        cluster.state().add_vhost(VHOST);
        let brokers = [0, 1].map(|node| Adapter { cluster: cluster.clone(), node, gate: Arc::new(Sound) });
        if let Err(failures) = verify(&Simulated { cluster, brokers }).await {
            panic!("with seed {seed}:\n{failures}");
        }
    }
}
