//! Clients and helpers that only the tests need.

pub mod amqp10;
pub mod application;
pub mod browser;
pub mod faults;
pub mod links;
pub mod mqtt;
pub mod protocols;
pub mod proxy;
pub mod raw;
#[cfg(target_os = "linux")]
pub mod trace;
pub mod traffic;

use std::collections::HashSet;

use anyhow::Result;
use quorate_tests::{Cluster, Vhost};

pub const STAGES: [&str; 2] = ["spool", "queue"];

/// Fails unless a migration is blocked by this finding, which says that agents would do it.
pub async fn needs_agents(cluster: &Cluster, host: &Vhost, options: &[&str], code: &str) -> Result<()> {
    cluster.migrate(host, options).await?.exited(3)?.says(code)?.says("Agents would").map(drop)
}

/// How many state directories hold a spool.
pub fn spool_copies(cluster: &Cluster) -> usize {
    let keepers = cluster.agents.iter().filter(|agent| !agent.files("spool").is_empty());
    keepers.map(|agent| &agent.directory).collect::<HashSet<_>>().len()
}

/// Changes one of RabbitMQ's settings on every node, and gives its previous value. Only new channels see it.
pub async fn set_broker_setting(cluster: &Cluster, name: &str, value: &str) -> Result<String> {
    let expression = format!(
        "{{ok, Old}} = application:get_env(rabbit, {name}),
         {{_, []}} = rpc:multicall(application, set_env, [rabbit, {name}, {value}]),
         Old."
    );
    cluster.nodes[0].eval(&expression).await
}

/// Starts or stops a plugin on every node, until the node restarts.
pub async fn set_plugin(cluster: &Cluster, plugin: &str, is_on: bool) -> Result<()> {
    // The first node to stop a plugin drops its tables, of which the others then complain.
    let (verb, outcome) = if is_on { ("start", "ok") } else { ("stop", "_") };
    let expression =
        format!("[{outcome} = rpc:call(N, rabbit, {verb}_apps, [[{plugin}]]) || N <- [node() | nodes()]].");
    cluster.nodes[0].eval(&expression).await.map(drop)
}
