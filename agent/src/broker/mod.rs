//! How the agent reaches its node: by the probe, or else by AMQP and the management API.

mod chosen;
mod listeners;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use quorate_broker_amqp::{Adapter, Management, Trust};
use quorate_broker_probe::Probe;
use quorate_core::Fault;
use quorate_engine::broker::Broker;
use quorate_service::settings::Credentials;
use tokio::sync::watch;

use self::chosen::{Choice, Chosen};
use self::listeners::Listeners;

const RETRY: Duration = Duration::from_secs(2);

#[derive(Args, Clone)]
pub struct BrokerArgs {
    /// The broker's command-line tool
    #[arg(long, global = true, default_value = "rabbitmqctl", value_name = "FILE")]
    rabbitmqctl: PathBuf,
    /// Load nothing into the node, and reach it by AMQP and its management API. Implied on RabbitMQ 4
    #[arg(long, global = true)]
    no_probe: bool,
    /// With no probe: this node's management API, with any path prefix [default: its listener without TLS]
    #[arg(long, global = true, value_name = "URL")]
    management_url: Option<String>,
    /// With no probe: where this node takes AMQP connections, with no proxy between [default: its listener without TLS]
    #[arg(long, global = true, value_name = "URL")]
    amqp_url: Option<String>,
    /// With no probe: the CA that signs the node's certificates, in PEM [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    management_ca_cert_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    /// A coordinator says when it may pass the fence.
    OtherAgents,
    /// For the last resort. It passes the fence when it has to, and closes the other agents' connections.
    Alone,
}

impl BrokerArgs {
    /// Looks for the node in the background, for as long as that takes.
    pub fn start(&self, login: Credentials, company: Company) -> Arc<dyn Broker> {
        let (choice, watched) = watch::channel(None);
        tokio::spawn(self.clone().choose(login, company, choice));
        Arc::new(Chosen(watched))
    }

    async fn choose(self, login: Credentials, company: Company, choice: watch::Sender<Choice>) {
        if !self.no_probe {
            let probe = Arc::new(Probe::start(self.rabbitmqctl.clone(), login.clone()));
            choice.send_replace(Some(Ok(probe.clone())));
            probe.until_unsupported().await;
            choice.send_replace(None);
        }
        loop {
            let problem = match self.without_probe(login.clone(), company).await {
                Ok(broker) => return drop(choice.send_replace(Some(Ok(broker)))),
                Err(error) => Fault::Unavailable(format!("{error:#}")),
            };
            if !matches!(&*choice.borrow(), Some(Err(known)) if *known == problem) {
                tracing::warn!("{problem}");
            }
            choice.send_replace(Some(Err(problem)));
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn without_probe(&self, login: Credentials, company: Company) -> Result<Arc<dyn Broker>> {
        let listeners = Listeners::ask(&self.rabbitmqctl).await?;
        let node = listeners.node()?;
        let url = |given: &Option<String>, scheme, flag| given.clone().map_or_else(|| listeners.url(scheme, flag), Ok);
        let management_url = url(&self.management_url, "http", "--management-url")?;
        let amqp_url = url(&self.amqp_url, "amqp", "--amqp-url")?;
        let trust = Trust { ca_file: self.management_ca_cert_file.clone(), ..Trust::default() };
        let management = Management::new("--management-url", &management_url, trust, login)?;
        if company == Company::OtherAgents {
            management.serve_agent_of(node);
        }
        tracing::info!(node, "reaching the broker by AMQP and its management API");
        Ok(Adapter::new(management, Some(&amqp_url))?.node(node))
    }
}
