//! A virtual host to migrate with no agents, and the judge of what a command leaves in the broker.

use anyhow::{Context, Result, ensure};
use quorate_tests::{Backlogs, Cli, Cluster, Launch, Process};
use serde_json::{Value, json};

use crate::support::faults::load;

/// An application's user, whose password is its name.
pub const SHOP: &str = "shop";

/// Quorate's login, with the tag that lets it put any message back. Its password is its name too.
pub const MIGRATOR: &str = "migrator";

/// `quorate --broker`, with that login.
pub fn cli(cluster: &Cluster) -> Cli {
    cluster.broker_cli().env("QUORATE_USERNAME", MIGRATOR).env("QUORATE_PASSWORD", MIGRATOR)
}

pub struct Scene {
    pub backlogs: Backlogs,
    surroundings: Vec<String>,
}

impl Scene {
    /// With limits, and another user's permissions, that have to be the same afterwards.
    pub async fn load(cluster: &mut Cluster, sizes: &[(usize, usize)]) -> Result<Self> {
        Self::of(load(cluster, sizes).await?).await
    }

    pub async fn of(mut backlogs: Backlogs) -> Result<Self> {
        let (name, management) = (&backlogs.host.name, &backlogs.host.management);
        management
            .put(&["users", MIGRATOR], json!({"password": MIGRATOR, "tags": "administrator,impersonator"}))
            .await?;
        backlogs.host.admit(MIGRATOR).await?;
        management.put(&["users", SHOP], json!({"password": SHOP, "tags": ""})).await?;
        management.put(&["permissions", name, SHOP], json!({"configure": "^a", "write": ".*", "read": "^q"})).await?;
        management.put(&["vhost-limits", name, "max-connections"], json!({"value": 500})).await?;
        backlogs.note_topology().await?;
        Ok(Self { surroundings: surroundings(&backlogs).await?, backlogs })
    }

    /// Starts `quorate migrate`, with a budget that the larger backlogs exceed.
    pub fn migrate(&self, cluster: &Cluster, options: &[&str], launch: &Launch) -> Result<Process> {
        let arguments = ["migrate", "--vhost", &self.backlogs.host.name, "--yes", "--memory-budget", "1MiB"];
        self.start(cluster, "first", &[&arguments, options].concat(), launch)
    }

    /// Each `machine` has a state directory of its own.
    pub fn start(&self, cluster: &Cluster, machine: &str, arguments: &[&str], launch: &Launch) -> Result<Process> {
        let mut command = cluster.broker_command(&format!("{}-{machine}", self.backlogs.host.name), arguments);
        let launch = launch.clone().env("QUORATE_USERNAME", MIGRATOR).env("QUORATE_PASSWORD", MIGRATOR);
        command.restart(&launch).map(|()| command)
    }

    /// Fails unless the virtual hosts, the permissions and the parameters other than journals are as they were.
    pub async fn expect_tidy(&self) -> Result<()> {
        let now = surroundings(&self.backlogs).await?;
        ensure!(now == self.surroundings, "the broker had {:#?}, and has {now:#?}", self.surroundings);
        Ok(())
    }

    /// Every queue has the type `kind` and its messages, once and in order, and nothing is left behind.
    pub async fn expect(&self, kind: &str) -> Result<()> {
        self.expect_tidy().await?;
        self.backlogs.expect(kind).await
    }
}

async fn surroundings(backlogs: &Backlogs) -> Result<Vec<String>> {
    let management = &backlogs.host.management;
    let mut lines: Vec<_> = management.list(&["permissions"]).await?.iter().map(Value::to_string).collect();
    for kind in ["vhosts", "global-parameters"] {
        lines.extend(management.list(&[kind]).await?.iter().map(|object| format!("{kind} {}", object["name"])));
    }
    lines.retain(|line| !line.contains("quorate.journal."));
    lines.sort();
    Ok(lines)
}

/// What a run's JSON says that it may have repeated.
pub fn possibly_repeated(run: &Value) -> Result<usize> {
    Ok(run["counts"]["possibly_repeated_messages"].to_string().trim_matches('"').parse()?)
}

/// Waits for a command's end, and fails unless it has this exit code. None is that of an abort.
pub async fn ends_with(command: &mut Process, code: Option<i32>) -> Result<()> {
    let status = command.exited().await.with_context(|| command.log_tail(40))?;
    ensure!(status.code() == code, "expected the exit code {code:?}, and got {status}\n{}", command.log_tail(40));
    Ok(())
}
