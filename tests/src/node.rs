//! One RabbitMQ node on loopback.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::cli::{Cli, Outcome};
use crate::delay::{self, DISTANT};
use crate::install::Installation;
use crate::sandbox::{Program, Sandbox};
use crate::tls::Tls;
use crate::wait::{patience, within};
use crate::{Launch, Management, PASSWORD, Process, Shape, USERNAME, without_agents};

const BOOT_LIMIT: Duration = Duration::from_secs(180);

const PLUGINS: &str = "[rabbitmq_management, rabbitmq_shovel, rabbitmq_federation, rabbitmq_consistent_hash_exchange, \
                       rabbitmq_event_exchange, rabbitmq_mqtt, rabbitmq_stomp].";

/// For every Erlang VM, the tools' included: stay on loopback, start no epmd daemon, and do not spin on shared cores.
const ERLANG_FLAGS: &str = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} \
                            +sbwt none +sbwtdcpu none +sbwtdio none";

#[derive(Clone, Copy)]
pub struct Ports {
    pub amqp: u16,
    pub management: u16,
    /// Where the coordinator reaches the management API: a listener of its own under TLS.
    pub coordinators_management: u16,
    pub mqtt: u16,
    pub stomp: u16,
}

pub struct Node {
    /// The Erlang node name.
    pub name: String,
    pub ports: Ports,
    pub management: Management,
    pub process: Process,
    pub(crate) can_mirror: bool,
    pub(crate) rabbitmqctl: Program,
}

/// The port mapper of one cluster, whose environment its nodes and tools share.
pub(crate) fn port_mapper(sandbox: &mut Sandbox, installation: &Installation, shape: &Shape) -> Result<Process> {
    let mut program = sandbox
        .program("epmd")
        .env("PATH", &installation.path)
        // Erlang keeps its cookie here.
        .env("HOME", sandbox.directory.display())
        .env("LANG", "C.UTF-8")
        .env("ERL_EPMD_ADDRESS", "127.0.0.1")
        .env("ERL_EPMD_PORT", sandbox.free_port()?)
        .env("ERL_ZFLAGS", ERLANG_FLAGS)
        .env("ERL_CRASH_DUMP_SECONDS", 0)
        .env("RABBITMQ_CONF_ENV_FILE", sandbox.directory.join("absent").display())
        .env("RABBITMQ_CTL_DIST_PORT_MIN", 0)
        .env("RABBITMQ_CTL_DIST_PORT_MAX", 0);
    if let Some(flags) = sandbox.tls.as_ref().map(Tls::erlang_flags) {
        program = program.env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", &flags).env("RABBITMQ_CTL_ERL_ARGS", flags);
    }
    if !shape.delay.is_zero() {
        // Erlang then looks for the other nodes at the far end of the slow link.
        let resolver = sandbox.directory.join("inetrc");
        let address = DISTANT.to_string().replace('.', ",");
        fs::write(
            &resolver,
            format!("{{hosts_file, \"\"}}.\n{{host, {{{address}}}, [\"localhost\"]}}.\n{{lookup, [file]}}.\n"),
        )?;
        program = program.env("ERL_INETRC", resolver.display()).env("ERL_EPMD_ADDRESS", DISTANT);
    }
    let cookie = sandbox.directory.join(".erlang.cookie");
    fs::write(&cookie, format!("{:x}", rand::random::<u128>()))?;
    fs::set_permissions(cookie, std::os::unix::fs::PermissionsExt::from_mode(0o400))?;
    Ok(Process::new(sandbox.directory.join("epmd"), program, Launch::new()))
}

fn node_name(index: usize) -> String {
    format!("rabbit-{index}@localhost")
}

impl Node {
    pub(crate) fn new(
        sandbox: &mut Sandbox,
        installation: &Installation,
        erlang: &Program,
        shape: &Shape,
        index: usize,
    ) -> Result<Self> {
        let name = node_name(index);
        let management = sandbox.free_port()?;
        let ports = Ports {
            amqp: sandbox.free_port()?,
            management,
            coordinators_management: if shape.tls { sandbox.free_port()? } else { management },
            mqtt: sandbox.free_port()?,
            stomp: sandbox.free_port()?,
        };
        let directory = sandbox.directory.join(format!("rabbit-{index}"));
        fs::create_dir(&directory)?;
        fs::write(directory.join("rabbitmq.conf"), configuration(ports, shape, installation, sandbox.tls.as_ref()))?;
        fs::write(directory.join("enabled_plugins"), PLUGINS)?;

        let distribution_port = sandbox.free_port()?;
        delay::address(distribution_port, shape.delay);
        let rabbitmqctl = erlang.with_path(installation.scripts.join("rabbitmqctl")).env("RABBITMQ_NODENAME", &name);
        let server = rabbitmqctl
            .with_path(installation.scripts.join("rabbitmq-server"))
            // Makes the script become the VM, so that signals reach the broker itself.
            .env("RUNNING_UNDER_SYSTEMD", true)
            .env("RABBITMQ_SCHEDULER_BIND_TYPE", "u")
            .env("ERL_AFLAGS", if shape.profiled { "+JPperf map" } else { "" })
            .env("RABBITMQ_DIST_PORT", distribution_port)
            .env("RABBITMQ_CONFIG_FILE", directory.join("rabbitmq.conf").display())
            .env("RABBITMQ_CONFIG_FILES", directory.join("conf.d").display())
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", directory.join("advanced.config").display())
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", directory.join("enabled_plugins").display())
            .env("RABBITMQ_MNESIA_BASE", directory.join("data").display())
            .env("RABBITMQ_LOG_BASE", directory.display())
            .env("RABBITMQ_LOGS", "-");
        let process = Process::new(directory, server, Launch::new());
        let can_mirror = installation.is_older_than([4, 0]);
        Ok(Self { name, ports, management: Management::new(ports.management)?, process, can_mirror, rabbitmqctl })
    }

    /// Runs `rabbitmqctl` against this node and gives its output.
    pub async fn ctl(&self, arguments: &[&str]) -> Result<String> {
        let outcome = Outcome::of(self.rabbitmqctl.command(), arguments).await?;
        Ok(outcome.exited(0)?.stdout.trim().to_owned())
    }

    /// `rabbitmqctl`, in this node's environment.
    pub fn cli(&self) -> Cli {
        Cli(self.rabbitmqctl.clone())
    }

    /// Evaluates an Erlang expression on this node.
    pub async fn eval(&self, expression: &str) -> Result<String> {
        self.ctl(&["eval", expression]).await
    }

    /// Waits until the node has booted.
    pub async fn ready(&mut self) -> Result<()> {
        let booted = within(patience().max(BOOT_LIMIT), "the node to boot", async || {
            let running = self.process.is_running();
            ensure!(!running || self.process.log().contains("Server startup complete"), "it is still booting");
            Ok(running)
        });
        match booted.await {
            Ok(true) => Ok(()),
            _ => anyhow::bail!("{} did not boot\n{}", self.name, self.process.log_tail(40)),
        }
    }
}

fn configuration(ports: Ports, shape: &Shape, installation: &Installation, tls: Option<&Tls>) -> String {
    let Ports { amqp, management, coordinators_management: https, mqtt, stomp } = ports;
    let tls = tls.map_or_else(String::new, |tls| {
        format!("management.ssl.ip = 127.0.0.1\nmanagement.ssl.port = {https}\n")
            + &tls.broker_configuration("management.ssl")
            + &tls.broker_configuration("ssl_options")
    });
    let relaxed = match installation.is_older_than([3, 12]) {
        true => "",
        false => "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true",
    };
    let impersonator = if without_agents() { "default_user_tags.impersonator = true" } else { "" };
    // Before 3.13 the first node uses up every retry before it founds the cluster.
    let retries = if installation.is_older_than([3, 13]) { 2 } else { 120 };
    let members: String = (0..shape.nodes)
        .map(|index| format!("cluster_formation.classic_config.nodes.{index} = {}\n", node_name(index)))
        .collect();
    format!(
        "listeners.tcp.1 = 127.0.0.1:{amqp}
management.tcp.ip = 127.0.0.1
management.tcp.port = {management}
mqtt.listeners.tcp.1 = 127.0.0.1:{mqtt}
stomp.listeners.tcp.1 = 127.0.0.1:{stomp}
distribution.listener.interface = 127.0.0.1
default_user = {USERNAME}
default_pass = {PASSWORD}
default_user_tags.administrator = true
{impersonator}
{relaxed}
cluster_formation.peer_discovery_backend = classic_config
cluster_formation.discovery_retry_limit = {retries}
{members}{tls}{}
",
        shape.configuration
    )
}
