//! Asks the node for its name and its ports, and runs no code in it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
pub struct Listeners {
    listeners: Vec<Listener>,
}

#[derive(Deserialize)]
struct Listener {
    node: String,
    protocol: String,
    interface: String,
    port: u16,
}

impl Listeners {
    pub async fn ask(rabbitmqctl: &Path) -> Result<Self> {
        let mut command = Command::new(rabbitmqctl);
        command.args(["status", "--formatter", "json"]).stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(PATIENCE, command.output()).await.ok();
        let output = output.context("rabbitmqctl did not answer: check that the node is responsive")?;
        let output = output
            .with_context(|| format!("cannot run {}; add it to PATH or give --rabbitmqctl", rabbitmqctl.display()))?;
        // Erlang may print warnings first.
        let start = output.stdout.iter().position(|&byte| byte == b'{').unwrap_or(0);
        let status = serde_json::from_slice(&output.stdout[start..]).ok();
        status.context("rabbitmqctl cannot reach the node: start it, and run the agent as the broker's user")
    }

    pub fn node(&self) -> Result<&str> {
        Ok(&self.listeners.first().context("the node has no listeners yet")?.node)
    }

    /// The broker calls these protocols by their schemes.
    pub fn url(&self, scheme: &str, flag: &str) -> Result<String> {
        let listener = self.listeners.iter().find(|listener| listener.protocol == scheme);
        let Listener { interface, port, .. } =
            listener.with_context(|| format!("the node has no {scheme} listener without TLS: give {flag}"))?;
        let address = interface.trim_matches(['[', ']']).parse::<IpAddr>().ok().filter(|it| !it.is_unspecified());
        Ok(format!("{scheme}://{}", SocketAddr::new(address.unwrap_or(Ipv4Addr::LOCALHOST.into()), *port)))
    }
}
