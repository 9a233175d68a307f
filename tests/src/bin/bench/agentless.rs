//! The contenders that run `quorate migrate --broker`.

use std::time::Duration;

use anyhow::Result;
use quorate_tests::{Cli, Cluster, Vhost, delayed};

pub struct Agentless {
    near: Cli,
    far: Cli,
}

impl Agentless {
    pub async fn new(cluster: &Cluster, round_trip: Duration) -> Result<Self> {
        let (near, ports) = (cluster.impersonating_cli().await?, cluster.nodes[0].ports);
        let [management, amqp] = [ports.management, ports.amqp].map(|port| delayed(port, round_trip / 2));
        let far = near.clone().env("QUORATE_BROKER", format!("http://{management}"));
        Ok(Self { near, far: far.env("QUORATE_AMQP_URL", format!("amqp://{amqp}")) })
    }

    /// Gives the command's peak memory.
    pub async fn migrate(&self, host: &Vhost, staging: &str) -> Result<Option<f64>> {
        migrate(&self.near, host, staging).await
    }

    pub async fn migrate_from_afar(&self, host: &Vhost) -> Result<Option<f64>> {
        migrate(&self.far, host, "queue").await
    }
}

async fn migrate(cli: &Cli, host: &Vhost, staging: &str) -> Result<Option<f64>> {
    let arguments = ["migrate", "--vhost", &host.name, "--yes", "--staging", staging];
    let (outcome, peak) = cli.run_measuring_memory(&arguments).await?;
    outcome.exited(0).map(|_| peak)
}
