//! Connecting to a coordinator or an agent.

use std::{error::Error, net::IpAddr, time::Duration};

use anyhow::{Context, bail};
use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Channel, Endpoint},
};

use super::security::Security;
use super::tuning::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Connects on first use, and again after a failure. Its clones share one HTTP/2 connection.
pub type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone, Debug)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

impl Security {
    pub fn connect(&self, url: &str) -> anyhow::Result<Connection> {
        let malformed = || format!("{url:?} is not an address: write http://127.0.0.1:PORT or https://HOST:PORT");
        let endpoint = Endpoint::from_shared(url.to_owned()).ok().with_context(malformed)?;
        let endpoint = match (endpoint.uri().scheme_str(), endpoint.uri().host()) {
            (Some("https"), Some(_)) => endpoint
                .tls_config(self.tls.client.clone().timeout(HANDSHAKE_TIMEOUT))
                .with_context(|| format!("cannot set up TLS for {url}"))?,
            (Some("http"), Some(host)) if is_loopback_host(host) => endpoint,
            (Some("http"), Some(_)) => bail!("{url} is beyond loopback, where nothing is sent in clear: use https://"),
            _ => bail!(malformed()),
        };
        let channel = endpoint
            .tcp_nodelay(true)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES)
            .connect_lazy();
        let mut bearer = None;
        if let Some(token) = self.token.as_ref().or(self.read_only_token.as_ref()) {
            bearer.insert(AsciiMetadataValue::try_from(format!("Bearer {}", token.expose()))?).set_sensitive(true);
        }
        Ok(InterceptedService::new(channel, Bearer(bearer)))
    }
}

/// Whether a URL's host is this machine, without asking DNS.
pub fn is_loopback_host(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// A failed call in one line: the peer's own words, or what broke on the way there.
pub fn explain(status: &Status) -> String {
    match status.source() {
        Some(cause) => root_cause(cause),
        None if status.message().is_empty() => status.code().description().to_owned(),
        None => status.message().to_owned(),
    }
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error).to_string()
}
