//! Where the broker takes AMQP connections.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use quorate_service::settings::Credentials;
use reqwest::Url;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::error::AmqpError;
use crate::management::Management;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PLAIN_PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Endpoint {
    host: String,
    /// To try in turn.
    ports: Vec<u16>,
    tls: Option<TlsConnector>,
    pub(super) credentials: Credentials,
}

#[derive(Deserialize)]
struct Overview {
    /// Shown only to a login that may monitor.
    #[serde(default)]
    node: String,
    #[serde(default)]
    listeners: Vec<Listener>,
}

#[derive(Deserialize)]
struct Listener {
    node: String,
    protocol: String,
    port: u16,
}

impl Endpoint {
    pub fn parse(amqp_url: &str) -> anyhow::Result<Url> {
        let url = Url::parse(amqp_url).ok().filter(|url| matches!(url.scheme(), "amqp" | "amqps") && url.has_host());
        let url = url.context("--amqp-url is not a URL: write it as amqps://mq.example.com:5671")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "--amqp-url holds a login: give it in QUORATE_USERNAME and QUORATE_PASSWORD"
        );
        Ok(url)
    }

    /// With no URL it is the management API's host, at the ports that the nodes listen on, and with TLS if that has it.
    pub async fn find(management: &Management, amqp_url: Option<&str>) -> anyhow::Result<Self> {
        let given = amqp_url.map(Self::parse).transpose()?;
        let url = given.as_ref().unwrap_or(&management.url);
        let is_secure = matches!(url.scheme(), "amqps" | "https");
        let (protocol, usual_port) = if is_secure { ("amqp/ssl", TLS_PORT) } else { ("amqp", PLAIN_PORT) };
        let mut ports = Vec::from_iter(given.as_ref().map(|url| url.port().unwrap_or(usual_port)));
        if given.is_none() {
            let Overview { node, mut listeners } = management.query(&["overview"], "columns=node,listeners").await?;
            let login = &management.credentials.username;
            ensure!(!node.is_empty(), "{login:?} may not see the broker's nodes: give it the administrator tag");
            listeners.sort_by_key(|listener| listener.node != node);
            for listener in listeners.iter().filter(|listener| listener.protocol == protocol) {
                ports.extend((!ports.contains(&listener.port)).then_some(listener.port));
            }
        }
        ensure!(
            !ports.is_empty(),
            "the management API shows no {protocol} listener: give --amqp-url, unless the nodes are still starting"
        );
        Ok(Self {
            host: url.host_str().context("the broker's address has no host")?.trim_matches(['[', ']']).into(),
            ports,
            tls: if is_secure { Some(Arc::new(management.trust.load()?).into()) } else { None },
            credentials: management.credentials.clone(),
        })
    }

    /// Also gives the port at this end.
    pub(super) async fn connect(&self) -> Result<(Box<dyn Socket>, u16), AmqpError> {
        let mut failures = Vec::new();
        for &port in &self.ports {
            match timeout(CONNECT_TIMEOUT, self.connect_to(port)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(socket) => return Ok(socket),
                Err(error) => failures.push(format!("port {port}: {error}")),
            }
        }
        Err(AmqpError::Lost(format!("cannot reach {} ({}); give --amqp-url", self.host, failures.join("; "))))
    }

    async fn connect_to(&self, port: u16) -> std::io::Result<(Box<dyn Socket>, u16)> {
        let socket = TcpStream::connect((self.host.as_str(), port)).await?;
        socket.set_nodelay(true)?;
        let own_port = socket.local_addr()?.port();
        let Some(tls) = &self.tls else { return Ok((Box::new(socket), own_port)) };
        let name = ServerName::try_from(self.host.clone()).map_err(std::io::Error::other)?;
        Ok((Box::new(tls.connect(name, socket).await?), own_port))
    }
}
