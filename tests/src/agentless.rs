//! `quorate --broker`, which is given neither a token nor a coordinator.

use anyhow::Result;
use serde_json::json;

use crate::cluster::server_flags;
use crate::sandbox::Program;
use crate::{Cli, Cluster, Launch, PASSWORD, Process, USERNAME};

/// A login that may put any message back. Its password is its name.
pub const IMPERSONATOR: &str = "impersonator";

/// Whether `quorate serve --broker` stands in for the coordinator and the agents of every cluster.
pub fn without_agents() -> bool {
    std::env::var_os("QUORATE_TEST_WITHOUT_AGENTS").is_some_and(|value| !value.is_empty())
}

impl Cluster {
    /// Makes that login, which a virtual host has yet to admit, and gives `quorate --broker` with it.
    pub async fn impersonating_cli(&self) -> Result<Cli> {
        let user = json!({"password": IMPERSONATOR, "tags": "administrator,impersonator"});
        self.management().put(&["users", IMPERSONATOR], user).await?;
        Ok(self.broker_cli().env("QUORATE_USERNAME", IMPERSONATOR).env("QUORATE_PASSWORD", IMPERSONATOR))
    }

    pub fn amqp_url(&self, node: usize) -> String {
        format!("amqp://127.0.0.1:{}", self.nodes[node].ports.amqp)
    }

    /// Whatever a test does to the coordinator or to an agent, it then does to that one process.
    pub(crate) fn do_without_agents(&mut self) {
        let directory = self.directory().join("server");
        let flags = server_flags(Launch::new().switch("serve"), self.coordinator_port, &directory);
        let flags = flags.flag("--broker", &self.management().url).flag("--amqp-url", self.amqp_url(0));
        self.coordinator = Process::new(directory, self.coordinator.program.clone(), flags);
        self.agents = self.nodes.iter().map(|_| self.coordinator.in_another_role()).collect();
    }

    /// `quorate`, with the first node's management API and the login.
    pub fn broker_cli(&self) -> Cli {
        Cli(self.broker_program().env("QUORATE_STATE_DIR", self.directory().join("command").display()))
    }

    /// One such command, not yet started, which logs. Its state directory has this name, and is the process's.
    pub fn broker_command(&self, name: &str, arguments: &[&str]) -> Process {
        let directory = self.directory().join(name);
        let logs = std::env::var("RUST_LOG").unwrap_or("info".into());
        let program = self.broker_program().env("QUORATE_STATE_DIR", directory.display()).env("RUST_LOG", logs);
        Process::new(directory, program, arguments.iter().fold(Launch::new(), |launch, word| launch.switch(word)))
    }

    fn broker_program(&self) -> Program {
        let program = self.sandbox.program(&self.binaries.quorate).env("QUORATE_BROKER", &self.management().url);
        program.env("QUORATE_USERNAME", USERNAME).env("QUORATE_PASSWORD", PASSWORD)
    }
}
