//! One port for gRPC and HTTP/1.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use axum::http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::service::Routes;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::access::Peer;
use super::connections::{Connections, LastCall};
use super::security::{Security, authenticate};
use super::tls;
use super::tuning::{CONNECTION_WINDOW_BYTES, FRAME_BYTES, PING_INTERVAL, PING_TIMEOUT, STREAM_WINDOW_BYTES};

/// A further connection displaces the idlest. It leaves room for files under the common limit of 1,024 descriptors.
const MAX_CONNECTIONS: usize = 512;
/// Further calls wait in the client until one ends.
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
/// For the TLS handshake, and again for the first request.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    security: Security,
    max_connections: usize,
}

impl Security {
    pub async fn bind(&self, address: SocketAddr) -> anyhow::Result<Listener> {
        ensure!(
            self.token.is_some() || self.tls.is_mutual(),
            "no credential is set: set QUORATE_TOKEN, or give a certificate made by `quorate certificates`"
        );
        self.bind_for_logins(address).await
    }

    /// Also with no credential set. No gRPC call is then let in, and only the broker's logins open the HTTP routes.
    pub async fn bind_for_logins(&self, address: SocketAddr) -> anyhow::Result<Listener> {
        ensure!(
            address.ip().to_canonical().is_loopback() || self.tls.acceptor.is_some(),
            "{address} is beyond loopback, which needs TLS: give --tls-cert-file and --tls-key-file"
        );
        let socket = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Listener { address: socket.local_addr()?, socket, security: self.clone(), max_connections: MAX_CONNECTIONS })
    }
}

impl Listener {
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `shutdown` resolves, then drops every connection: all calls are safe to repeat.
    pub async fn serve(self, router: Router, shutdown: impl Future) {
        let router = router.layer(axum::middleware::map_request(LastCall::note));
        let router = router.layer(axum::middleware::from_fn_with_state(self.security.clone(), authenticate));
        let mut shutdown = pin!(shutdown);
        let mut connections = Connections::default();
        loop {
            let accepted = tokio::select! {
                _ = &mut shutdown => return,
                Some(()) = connections.reap() => continue,
                accepted = self.socket.accept() => accepted,
            };
            match accepted {
                Ok((stream, address)) => {
                    connections.make_room(self.max_connections).await;
                    let (tls, last_call) = (self.security.tls.acceptor.clone(), LastCall::default());
                    let connection = greet(stream, address, tls, router.clone(), last_call.clone());
                    connections.add(address, last_call, async move {
                        connection.await.unwrap_or_else(|error| tracing::warn!(%address, %error, "handshake failed"));
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }
}

async fn greet(
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    router: Router,
    last_call: LastCall,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    match tls {
        None => answer(stream, Peer { address, certified: None }, router, last_call).await,
        Some(tls) => match timeout(GREETING_TIMEOUT, tls.accept(stream)).await? {
            Ok(stream) => {
                let certified = stream.get_ref().1.peer_certificates().and_then(tls::certified);
                answer(stream, Peer { address, certified }, router, last_call).await;
            }
            // A probe of the port.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => return Err(error),
        },
    }
    Ok(())
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: Peer,
    router: Router,
    last_call: LastCall,
) {
    let asked = Arc::new(Notify::new());
    let service = router.map_request({
        let asked = asked.clone();
        move |mut request: Request<_>| {
            asked.notify_one();
            request.extensions_mut().insert(peer.clone());
            request.extensions_mut().insert(last_call.clone());
            request
        }
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new());
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES);
    tokio::select! {
        Err(_) = timeout(GREETING_TIMEOUT, asked.notified()) => {}
        ended = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)) => {
            ended.unwrap_or_else(|error| tracing::debug!(%error, "connection lost"));
        }
    }
}

/// Health, and reflection in both of the versions that clients ask for.
pub fn standard_routes() -> (Routes, HealthReporter) {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(quorate_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = Routes::new(health)
        .add_service(reflection().build_v1().expect("the build encoded these schemas"))
        .add_service(reflection().build_v1alpha().expect("the build encoded these schemas"));
    (routes, reporter)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tonic_health::pb::HealthCheckRequest;
    use tonic_health::pb::health_client::HealthClient;

    use super::*;
    use crate::transport::SecurityArgs;

    #[tokio::test]
    async fn a_silent_connection_makes_way_before_a_callers_and_is_closed_in_time() -> anyhow::Result<()> {
        let security = SecurityArgs { token: Some("token".into()), ..SecurityArgs::default() }.load()?;
        let listener = Listener { max_connections: 2, ..security.bind("127.0.0.1:0".parse()?).await? };
        let (address, (routes, reporter)) = (listener.local_addr(), standard_routes());
        tokio::spawn(listener.serve(routes.into_axum_router(), std::future::pending::<()>()));
        let mut health = HealthClient::new(security.connect(&format!("http://{address}"))?);
        let mut watched = health.watch(HealthCheckRequest::default()).await?.into_inner();
        watched.message().await?;

        let (mut older, mut newer) = (TcpStream::connect(address).await?, TcpStream::connect(address).await?);
        assert_eq!(timeout(GREETING_TIMEOUT / 2, older.read(&mut [0])).await??, 0);
        assert!(newer.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock));
        reporter.set_service_status("", tonic_health::ServingStatus::NotServing).await;
        assert!(watched.message().await?.is_some());
        assert_eq!(timeout(GREETING_TIMEOUT * 3, newer.read(&mut [0])).await??, 0);
        Ok(())
    }

    #[tokio::test]
    async fn a_stream_too_many_waits_until_another_ends() -> anyhow::Result<()> {
        let security = SecurityArgs { token: Some("token".into()), ..SecurityArgs::default() }.load()?;
        let listener = security.bind("127.0.0.1:0".parse()?).await?;
        let mut health = HealthClient::new(security.connect(&format!("http://{}", listener.local_addr()))?);
        tokio::spawn(listener.serve(standard_routes().0.into_axum_router(), std::future::pending::<()>()));
        let mut open = Vec::new();
        for _ in 0..MAX_STREAMS_PER_CONNECTION {
            open.push(health.watch(HealthCheckRequest::default()).await?);
        }
        let mut excess = pin!(health.watch(HealthCheckRequest::default()));
        assert!(timeout(Duration::from_millis(300), &mut excess).await.is_err());
        open.pop();
        timeout(GREETING_TIMEOUT, excess).await??;
        Ok(())
    }
}
