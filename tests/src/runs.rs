//! Following a run, to know when to strike and when to judge.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_core::model::RunRules;
use quorate_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use quorate_proto::v1::{GetRunRequest, Run};
use quorate_service::transport::{Connection, SecurityArgs};

use crate::tls::Tls;
use crate::{Cluster, TOKEN, Vhost, eventually};

impl Cluster {
    /// A gRPC client of the coordinator.
    pub fn api(&self) -> Result<CoordinatorServiceClient<Connection>> {
        self.connect(self.coordinator_port).map(CoordinatorServiceClient::new)
    }

    /// A connection to the coordinator or an agent, with the CLI's credential.
    pub fn connect(&self, port: u16) -> Result<Connection> {
        let token = || SecurityArgs { token: Some(TOKEN.into()), ..SecurityArgs::default() };
        let security = self.sandbox.tls.as_ref().map_or_else(token, Tls::operator).load()?;
        security.connect(&self.sandbox.url(port))
    }

    /// The latest run, which must be of `host`.
    pub async fn run_of(&self, host: &Vhost) -> Result<Run> {
        let run = self.api()?.get_run(GetRunRequest::default()).await?.into_inner().run.context("there is no run")?;
        ensure!(run.vhost == host.name, "the latest run is of {}, not of {}", run.vhost, host.name);
        Ok(run)
    }

    /// Waits until the run of `host` meets a condition.
    pub async fn run_when(&self, host: &Vhost, what: &str, condition: impl Fn(&Run) -> bool) -> Result<Run> {
        eventually(&format!("the run to {what}"), async || {
            let run = self.run_of(host).await?;
            ensure!(condition(&run), "it is {run:?}");
            Ok(run)
        })
        .await
    }

    /// Restarts each of Quorate's processes that stops, as a service manager would, until the run of `host` has
    /// stopped. Gives the run and the number of restarts.
    pub async fn supervise(&mut self, host: &Vhost) -> Result<(Run, usize)> {
        let mut restarts = 0;
        eventually("the run to stop", async || {
            for process in self.quorate_processes() {
                restarts += usize::from(process.revive()?);
            }
            let run = self.run_of(host).await?;
            ensure!(run.has_stopped(), "it is {run:?}");
            Ok((run, restarts))
        })
        .await
    }

    /// Waits until no agent has a spool.
    pub async fn spools_removed(&self) -> Result<()> {
        eventually("the spools to be removed", async || {
            let left: Vec<_> = self.agents.iter().flat_map(|agent| agent.files("spool")).collect();
            ensure!(left.is_empty(), "these remain: {left:?}");
            Ok(())
        })
        .await
    }
}

/// How long a run says that it kept clients out.
pub fn outage(run: &Run) -> Result<Duration> {
    let outage = run.outage.context("the run reports no outage")?;
    Ok(Duration::new(outage.seconds.try_into()?, outage.nanos.try_into()?))
}
