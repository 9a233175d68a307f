//! Requests to the probe inside the broker: one loopback connection each, JSON both ways.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use quorate_service::MAX_MESSAGE_BYTES;
use quorate_service::settings::Credentials;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

use super::attach::{Attachment, stay_attached};
use crate::fault::{Fault, Result, broker_lost};

/// Above every timeout inside the probe, so that it ends only a wait for a frozen node.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Clone)]
pub struct Endpoint {
    pub port: u16,
    pub secret: Arc<str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Ok(T),
    Error { kind: String, text: String },
}

impl Endpoint {
    pub async fn request<T: DeserializeOwned>(&self, request: &Value) -> Result<(T, TcpStream)> {
        let (reply, socket) = timeout(REQUEST_TIMEOUT, self.exchange(request.to_string().as_bytes()))
            .await
            .map_err(|_| Fault::Unavailable("the broker does not answer".into()))?
            .map_err(broker_lost)?;
        match serde_json::from_slice(&reply) {
            Ok(Reply::Ok(answer)) => Ok((answer, socket)),
            Ok(Reply::Error { kind, text }) if kind == "login" => Err(Fault::Login(text)),
            Ok(Reply::Error { kind, text }) if kind == "not_found" => Err(Fault::NotFound(text)),
            Ok(Reply::Error { text, .. }) => Err(Fault::Unavailable(text)),
            Err(error) => Err(Fault::Unavailable(format!("cannot read the broker's answer: {error}"))),
        }
    }

    async fn exchange(&self, request: &[u8]) -> std::io::Result<(Vec<u8>, TcpStream)> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        socket.set_nodelay(true)?;
        let packet = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
        socket.write_all(&[packet(self.secret.as_bytes()), packet(request)].concat()).await?;
        let length = socket.read_u32().await? as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(std::io::Error::other("its answer is above the limit of 256 MiB"));
        }
        let mut reply = vec![0; length];
        socket.read_exact(&mut reply).await?;
        Ok((reply, socket))
    }
}

/// The agent's access to its node.
#[derive(Clone)]
pub struct Probe {
    attachment: watch::Receiver<Attachment>,
    credentials: Arc<Credentials>,
}

impl Probe {
    pub fn start(rabbitmqctl: PathBuf, credentials: Credentials) -> Self {
        let (state, attachment) = watch::channel(Attachment::Starting);
        tokio::spawn(stay_attached(rabbitmqctl, state));
        Self { attachment, credentials: Arc::new(credentials) }
    }

    #[cfg(any(test, fuzzing))]
    pub fn detached() -> Self {
        let credentials = Arc::new(Credentials { username: String::new(), password: "".into() });
        Self { attachment: watch::channel(Attachment::Starting).1, credentials }
    }

    /// Waits for the first attempt to attach, but not for later ones.
    async fn attachment(&self) -> Result<(Endpoint, String)> {
        let mut attachment = self.attachment.clone();
        match attachment.wait_for(|state| !matches!(state, Attachment::Starting)).await.as_deref() {
            Ok(Attachment::Attached { endpoint, node }) => Ok((endpoint.clone(), node.clone())),
            Ok(Attachment::Failed(problem)) => Err(Fault::Unavailable(problem.clone())),
            _ => Err(Fault::Unavailable("the agent is stopping".into())),
        }
    }

    pub async fn node(&self) -> Result<String> {
        Ok(self.attachment().await?.1)
    }

    /// Resolves with the node's name once the node has been reached.
    pub async fn first_contact(&self) -> Option<String> {
        let mut attachment = self.attachment.clone();
        match attachment.wait_for(|state| matches!(state, Attachment::Attached { .. })).await.as_deref() {
            Ok(Attachment::Attached { node, .. }) => Some(node.clone()),
            _ => None,
        }
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, request: Value) -> Result<T> {
        Ok(self.attachment().await?.0.request(&request).await?.0)
    }

    /// For requests that act as the agent's RabbitMQ user. The connection stays open.
    pub async fn ask_logged_in<T: DeserializeOwned>(&self, mut request: Value) -> Result<(T, TcpStream)> {
        request["username"] = self.credentials.username.as_str().into();
        request["password"] = self.credentials.password.expose().into();
        self.attachment().await?.0.request(&request).await
    }
}
