//! Requests to the probe's listener: one connection each, JSON both ways.

use std::sync::Arc;
use std::time::Duration;

use quorate_core::{Fault, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use crate::link::Link;
use crate::packet;

/// Above every timeout inside the probe, so that it ends only a wait for a frozen node.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(100);

#[derive(Clone)]
pub struct Endpoint {
    pub port: u16,
    pub secret: Arc<str>,
}

impl Endpoint {
    /// The connection stays open, for a request that begins a session.
    pub async fn request<T: DeserializeOwned>(&self, request: &Value) -> Result<(T, Link)> {
        let exchange = async {
            let mut link = Link::connect(self.port).await?;
            link.send(self.secret.as_bytes(), &[]).await?;
            link.send(request.to_string().as_bytes(), &[]).await?;
            Ok((packet::reply(&link.receive().await?)?, link))
        };
        timeout(REQUEST_TIMEOUT, exchange).await.map_err(|_| Fault::unavailable("the broker does not answer"))?
    }
}
