//! RabbitMQ nodes, an agent beside each, and a coordinator.

use std::net::SocketAddrV4;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::delay;
use crate::install::Installation;
use crate::node::port_mapper;
use crate::sandbox::{Program, Sandbox};
use crate::tls::Tls;
use crate::{
    Binaries, Cli, Launch, Management, Node, Outcome, PASSWORD, Process, USERNAME, Vhost, eventually, without_agents,
};

/// What kind of cluster to boot.
#[derive(Clone, PartialEq)]
pub struct Shape {
    /// Added each way between nodes, and on the way to each agent.
    pub delay: Duration,
    pub nodes: usize,
    /// More lines for each node's `rabbitmq.conf`.
    pub configuration: String,
    /// A release from conda-forge, in place of the usual one.
    pub version: Option<&'static str>,
    /// TLS for Erlang distribution and all that Quorate says. The fixtures keep their plain listeners.
    pub tls: bool,
    /// Lets `perf` name the Erlang functions.
    pub profiled: bool,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            delay: Duration::ZERO,
            nodes: 3,
            configuration: String::new(),
            version: None,
            tls: false,
            profiled: false,
        }
    }
}

/// Dropping it ends every process and removes every file.
pub struct Cluster {
    pub coordinator: Process,
    pub coordinator_port: u16,
    /// In the order of `nodes`.
    pub agents: Vec<Process>,
    pub agent_ports: Vec<u16>,
    pub nodes: Vec<Node>,
    pub binaries: Binaries,
    /// Where others reach the agents.
    agent_addresses: Vec<SocketAddrV4>,
    vhosts_made: usize,
    port_mapper: Process,
    pub(crate) sandbox: Sandbox,
}

impl Cluster {
    /// Boots the nodes and Quorate, and waits until all are ready.
    pub async fn start(binaries: &Binaries, shape: &Shape) -> Result<Self> {
        let mut cluster = Self::start_brokers(binaries, shape).await?;
        cluster.restore().await?;
        Ok(cluster)
    }

    /// Boots only the nodes.
    pub async fn start_brokers(binaries: &Binaries, shape: &Shape) -> Result<Self> {
        let installation = Installation::find(shape.version)?;
        let mut sandbox = Sandbox::new()?;
        sandbox.tls = shape.tls.then(|| Tls::new(&sandbox, binaries)).transpose()?;
        let port_mapper = port_mapper(&mut sandbox, &installation, shape)?;
        let (mut nodes, mut agents, mut agent_ports) = (Vec::new(), Vec::new(), Vec::new());
        let mut agent_addresses = Vec::new();
        for index in 0..shape.nodes {
            let node = Node::new(&mut sandbox, &installation, &port_mapper.program, shape, index)?;
            let (port, directory) = (sandbox.free_port()?, sandbox.directory.join(format!("agent-{index}")));
            let flags = server_flags(Launch::new(), port, &directory);
            let agent = sandbox.admit(node.rabbitmqctl.with_path(&binaries.agent), "agent");
            agents.push(Process::new(directory, with_secrets(agent), flags));
            agent_ports.push(port);
            agent_addresses.push(delay::address(port, shape.delay));
            nodes.push(node);
        }
        let coordinator_port = sandbox.free_port()?;
        let coordinator = coordinator(&sandbox, binaries, "coordinator", coordinator_port, &nodes[0], &agent_addresses);
        let binaries = binaries.clone();
        let mut cluster = Self {
            coordinator,
            coordinator_port,
            agents,
            agent_ports,
            agent_addresses,
            nodes,
            binaries,
            vhosts_made: 0,
            port_mapper,
            sandbox,
        };
        if without_agents() {
            cluster.do_without_agents();
        }
        cluster.port_mapper.restart(&Launch::new())?;
        cluster.restore_brokers().await?;
        Ok(cluster)
    }

    /// Starts whatever is down, or runs with other than its usual flags and environment, and waits until all is ready.
    pub async fn restore(&mut self) -> Result<()> {
        self.restore_brokers().await?;
        self.relaunch(&Launch::new(), &Launch::new()).await
    }

    /// Starts the nodes that are down, and waits until they have joined.
    pub async fn restore_brokers(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            node.process.ensure_running(&Launch::new())?;
        }
        for node in &mut self.nodes {
            node.ready().await?;
        }
        eventually("the nodes to form one cluster", async || {
            let members = self.management().list(&["nodes"]).await?;
            let running = members.iter().filter(|member| member["running"] == true).count();
            ensure!(running == self.nodes.len(), "{running} are in it");
            Ok(())
        })
        .await
    }

    /// Has the coordinator and every agent run with these additions, and waits until they are ready.
    pub async fn relaunch(&mut self, coordinator: &Launch, agents: &Launch) -> Result<()> {
        for agent in &mut self.agents {
            agent.ensure_running(agents)?;
        }
        self.coordinator.ensure_running(coordinator)?;
        self.ready().await
    }

    /// Kills the coordinator and the agents. From then on they and the CLI are these programs, on the same state.
    pub fn replace_programs(&mut self, binaries: &Binaries) {
        self.quorate_processes().for_each(Process::kill);
        self.coordinator.program = self.coordinator.program.with_path(&binaries.quorate);
        for agent in &mut self.agents {
            agent.program = agent.program.with_path(&binaries.agent);
        }
        self.binaries = binaries.clone();
    }

    /// Waits until `quorate nodes` succeeds.
    pub async fn ready(&mut self) -> Result<()> {
        let cli = self.cli();
        let ready = eventually("Quorate to be ready", async || {
            if !self.quorate_processes().all(Process::is_running) {
                return Ok(false);
            }
            cli.run(&["nodes"]).await?.exited(0).map(|_| true)
        });
        match ready.await {
            Ok(true) => Ok(()),
            Ok(false) => bail!("the coordinator or an agent has stopped\n{}", self.log_tails()),
            Err(error) => bail!("{error:#}\n{}", self.log_tails()),
        }
    }

    /// The coordinator, then the agents.
    pub fn quorate_processes(&mut self) -> impl Iterator<Item = &mut Process> {
        std::iter::once(&mut self.coordinator).chain(&mut self.agents)
    }

    /// A second coordinator of the same agents, not yet started, and the CLI that talks to it.
    pub fn another_coordinator(&mut self) -> Result<(Process, Cli)> {
        let port = self.free_port()?;
        let name = format!("coordinator-{port}");
        let process = coordinator(&self.sandbox, &self.binaries, &name, port, &self.nodes[0], &self.agent_addresses);
        Ok((process, self.cli().env("QUORATE_COORDINATOR", self.sandbox.url(port))))
    }

    pub fn coordinator_url(&self) -> String {
        self.sandbox.url(self.coordinator_port)
    }

    /// `quorate`, with the token and the coordinator's address.
    pub fn cli(&self) -> Cli {
        let program = self.sandbox.program(&self.binaries.quorate);
        Cli(self.sandbox.admit(program, "operator").env("QUORATE_COORDINATOR", self.coordinator_url()))
    }

    /// `quorate-agent`, in the environment of one node.
    pub fn agent_cli(&self, index: usize) -> Cli {
        Cli(self.agents[index].program.clone())
    }

    pub async fn quorate(&self, arguments: &[&str]) -> Result<Outcome> {
        self.cli().run(arguments).await
    }

    /// `quorate check --vhost HOST OPTIONS`.
    pub async fn check(&self, host: &Vhost, options: &[&str]) -> Result<Outcome> {
        self.quorate(&[&["check", "--vhost", &host.name], options].concat()).await
    }

    /// `quorate migrate --vhost HOST --yes OPTIONS`.
    pub async fn migrate(&self, host: &Vhost, options: &[&str]) -> Result<Outcome> {
        self.quorate(&[&["migrate", "--vhost", &host.name, "--yes"], options].concat()).await
    }

    /// The management API of the first node, which the coordinator uses too.
    pub fn management(&self) -> &Management {
        &self.nodes[0].management
    }

    /// A new virtual host whose classic queues are mirrored to all nodes, by the policy `mirror` of priority 0, if the
    /// release can do that.
    pub async fn vhost(&mut self) -> Result<Vhost> {
        self.vhosts_made += 1;
        let host = self.plain_vhost(&format!("host-{}", self.vhosts_made)).await?;
        if host.can_mirror {
            host.mirror(".*").await?;
        }
        Ok(host)
    }

    /// A virtual host with no policy.
    pub async fn plain_vhost(&self, name: &str) -> Result<Vhost> {
        self.management().put(&["vhosts", name], json!({})).await?;
        let host = Vhost::new(name, &self.nodes);
        host.admit(USERNAME).await?;
        Ok(host)
    }

    /// Scratch space that goes with the cluster.
    pub fn directory(&self) -> &Path {
        &self.sandbox.directory
    }

    pub fn free_port(&mut self) -> Result<u16> {
        self.sandbox.free_port()
    }

    /// The end of each of Quorate's logs.
    pub fn log_tails(&self) -> String {
        let agents = self.agents.iter().filter(|agent| agent.log_file != self.coordinator.log_file);
        agents.chain([&self.coordinator]).map(|process| process.log_tail(25)).collect()
    }
}

pub(crate) fn server_flags(launch: Launch, port: u16, directory: &Path) -> Launch {
    launch.flag("--listen", format!("127.0.0.1:{port}")).flag("--state-dir", directory.display())
}

fn with_secrets(program: Program) -> Program {
    let program =
        std::env::var("RUST_LOG").into_iter().fold(program, |program, filter| program.env("RUST_LOG", filter));
    program.env("QUORATE_USERNAME", USERNAME).env("QUORATE_PASSWORD", PASSWORD).env("AWS_EC2_METADATA_DISABLED", true)
}

fn coordinator(
    sandbox: &Sandbox,
    binaries: &Binaries,
    name: &str,
    port: u16,
    node: &Node,
    agents: &[SocketAddrV4],
) -> Process {
    let directory = sandbox.directory.join(name);
    let flags = server_flags(Launch::new().switch("serve"), port, &directory);
    let flags = flags.flag("--management-url", sandbox.url(node.ports.coordinators_management));
    let flags =
        agents.iter().fold(flags, |flags, address| flags.flag("--agent", format!("{}://{address}", sandbox.scheme())));
    Process::new(directory, with_secrets(sandbox.admit(sandbox.program(&binaries.quorate), "coordinator")), flags)
}
