//! The management API. It vouches for logins and lists the cluster's members; its statistics lag, so none is used, and
//! a run that has started does not need it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use quorate_core::{Reason, Refusal};
use quorate_engine::Backoff;
use quorate_engine::cluster::{Directory, Member};
use quorate_service::settings::{Credentials, read_text};
use quorate_service::transport::{is_loopback_host, root_cause};
use reqwest::{Certificate, Client, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For server errors.
const RETRY_FOR: Duration = Duration::from_secs(6);

pub struct Management {
    client: Client,
    /// May have a path prefix.
    url: Url,
    credentials: Credentials,
}

impl Management {
    pub fn new(url: &str, ca_file: Option<&Path>, credentials: Credentials) -> anyhow::Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--management-url is not a URL: write it as http://127.0.0.1:15672")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "--management-url holds a login: give it in QUORATE_USERNAME and QUORATE_PASSWORD"
        );
        if url.scheme() == "http" && !url.host_str().is_some_and(is_loopback_host) {
            tracing::warn!("logins travel to {url} in clear: give --management-url an https address");
        }
        let mut client = Client::builder().timeout(TIMEOUT).connect_timeout(CONNECT_TIMEOUT).no_proxy();
        client = client.tls_built_in_root_certs(url.scheme() == "https" && ca_file.is_none());
        if let Some(file) = ca_file {
            let certificates = Certificate::from_pem_bundle(read_text(file)?.as_bytes()).unwrap_or_default();
            ensure!(!certificates.is_empty(), "{} holds no certificate in PEM", file.display());
            client = certificates.into_iter().fold(client, |client, ca| client.add_root_certificate(ca));
        }
        Ok(Self { client: client.build()?, url, credentials })
    }

    pub async fn get<T: DeserializeOwned>(&self, resource: &str, login: &Credentials) -> Result<T, Refusal> {
        let url = format!("{}/api/{resource}?disable_stats=true", self.url.as_str().trim_end_matches('/'));
        let (deadline, mut waits) = (Instant::now() + RETRY_FOR, Backoff::default());
        let response = loop {
            let request = self.client.get(&url).basic_auth(&login.username, Some(login.password.expose()));
            let response = request.send().await.map_err(|cause| self.unreachable(&root_cause(&cause)))?;
            if !response.status().is_server_error() || Instant::now() > deadline {
                break response;
            }
            tokio::time::sleep(waits.next_wait()).await;
        };
        match response.status() {
            StatusCode::OK => response.json().await.map_err(|_| self.unreachable("its answer is not RabbitMQ's")),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Reason::BrokerLoginRefused.because(format!(
                "RabbitMQ refused the login as {:?}: check the coordinator's QUORATE_USERNAME and \
                     QUORATE_PASSWORD, and that the user has the administrator tag",
                login.username
            ))),
            other => Err(self.unreachable(&format!("it answered {other}"))),
        }
    }

    fn unreachable(&self, cause: &str) -> Refusal {
        let remedy = "check that the broker runs, and --management-url";
        let message = format!("cannot reach RabbitMQ's management API at {}: {cause}; {remedy}", self.url);
        Reason::BrokerUnreachable.because(message)
    }
}

#[async_trait]
impl Directory for Management {
    async fn version(&self) -> Result<String, Refusal> {
        #[derive(Deserialize)]
        struct Overview {
            rabbitmq_version: String,
        }
        Ok(self.get::<Overview>("overview", &self.credentials).await?.rabbitmq_version)
    }

    async fn members(&self) -> Result<Vec<Member>, Refusal> {
        #[derive(Deserialize)]
        struct Node {
            name: String,
            running: bool,
        }
        let nodes: Vec<Node> = self.get("nodes", &self.credentials).await?;
        Ok(nodes.into_iter().map(|Node { name, running }| Member { name, running }).collect())
    }

    async fn vhosts(&self) -> Result<Vec<String>, Refusal> {
        #[derive(Deserialize)]
        struct Vhost {
            name: String,
        }
        Ok(self.get::<Vec<Vhost>>("vhosts", &self.credentials).await?.into_iter().map(|vhost| vhost.name).collect())
    }
}
