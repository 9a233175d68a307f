//! The node that the probe is loaded into, whenever it is running.

use std::path::PathBuf;
use std::sync::Arc;

use quorate_core::{Fault, Result};
use quorate_engine::broker::Place;
use quorate_engine::failpoints;
use quorate_service::settings::Credentials;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::watch;

use crate::attach::{Attachment, stay_attached};
use crate::endpoint::Endpoint;
use crate::link::Link;

#[derive(Clone)]
pub struct Node {
    attachment: watch::Receiver<Attachment>,
    credentials: Arc<Credentials>,
}

impl Node {
    pub fn attach(rabbitmqctl: PathBuf, credentials: Credentials) -> Self {
        let (state, attachment) = watch::channel(Attachment::Starting);
        tokio::spawn(stay_attached(rabbitmqctl, state));
        Self { attachment, credentials: Arc::new(credentials) }
    }

    /// Waits for the first attempt to attach, but not for later ones.
    async fn attachment(&self) -> Result<(Endpoint, String)> {
        let mut attachment = self.attachment.clone();
        match attachment.wait_for(|state| !matches!(state, Attachment::Starting)).await.as_deref() {
            Ok(Attachment::Attached { endpoint, node }) => Ok((endpoint.clone(), node.clone())),
            Ok(Attachment::Failed(problem)) => Err(Fault::unavailable(problem)),
            Ok(Attachment::Unsupported) => Err(Fault::unavailable("the probe is not for this release")),
            _ => Err(Fault::unavailable("the agent is stopping")),
        }
    }

    pub async fn name(&self) -> Result<String> {
        Ok(self.attachment().await?.1)
    }

    pub async fn until_unsupported(&self) {
        _ = self.attachment.clone().wait_for(|state| matches!(state, Attachment::Unsupported)).await;
    }

    pub async fn ask<T: DeserializeOwned>(&self, request: Value) -> Result<T> {
        Ok(self.attachment().await?.0.request(&request).await?.0)
    }

    /// For requests that act as the agent's RabbitMQ user.
    pub async fn ask_logged_in<T: DeserializeOwned>(&self, mut request: Value) -> Result<(T, Link)> {
        request["username"] = self.credentials.username.as_str().into();
        request["password"] = self.credentials.password.expose().into();
        self.attachment().await?.0.request(&request).await
    }

    pub async fn open_session(&self, at: Place<'_>, mut request: Value) -> Result<Link> {
        request["vhost"] = at.vhost.into();
        request["queue"] = at.queue.into();
        request["key"] = at.key.into();
        let (IgnoredAny, link) = self.ask_logged_in(request).await?;
        failpoints::crash_at("agent.channel.opening");
        Ok(link)
    }
}
