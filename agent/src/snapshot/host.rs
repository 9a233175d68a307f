//! The network and files, as the signer needs them to find credentials.

use std::time::Duration;

use bytes::Bytes;
use quorate_service::transport::{http_client, is_loopback_host};
use reqsign_core::{FileRead, HttpSend};
use reqwest::{Client, Url, redirect};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Host {
    direct: Client,
    /// Follows `HTTPS_PROXY` and its like.
    proxied: Client,
}

impl Host {
    pub fn new() -> reqwest::Result<Self> {
        // A redirect would carry the session's token to another address.
        let client =
            || http_client().connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).redirect(redirect::Policy::none());
        Ok(Self { direct: client().no_proxy().build()?, proxied: client().build()? })
    }

    pub async fn send(&self, request: http::Request<Bytes>) -> reqwest::Result<http::Response<Bytes>> {
        let request = reqwest::Request::try_from(request)?;
        let client = if may_use_proxy(request.url()) { &self.proxied } else { &self.direct };
        let reply = client.execute(request).await?;
        let mut whole = http::Response::new(Bytes::new());
        (*whole.status_mut(), *whole.headers_mut()) = (reply.status(), reply.headers().clone());
        *whole.body_mut() = reply.bytes().await?;
        Ok(whole)
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        self.send(request).await.map_err(|error| reqsign_core::Error::unexpected("request failed").with_source(error))
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let read = tokio::fs::read(path).await;
        read.map_err(|error| reqsign_core::Error::unexpected(format!("cannot read {path}")).with_source(error))
    }
}

/// A proxy can read all that is not in TLS, and the instance's and the container's credentials come in clear.
fn may_use_proxy(url: &Url) -> bool {
    url.scheme() == "https" && !url.host_str().is_some_and(is_loopback_host)
}
