//! A process's credentials, and how it checks those of others.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use subtle::ConstantTimeEq;
use tonic::Status;

use super::access::{Caller, Peer, Role, unauthenticated};
use super::tls::Tls;
use crate::settings::Secret;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct SecurityArgs {
    /// The bearer token. Other users of this machine can see flags: prefer the variable or a file
    #[arg(long, env = "QUORATE_TOKEN", hide_env_values = true, allow_hyphen_values = true, help_heading = "Security")]
    pub token: Option<Secret>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub token_file: Option<PathBuf>,
    /// A second token, which can only read: for dashboards
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true, help_heading = "Security")]
    pub read_only_token: Option<Secret>,
    /// A file that holds the read-only token
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub read_only_token_file: Option<PathBuf>,
    /// The CA that signs Quorate's certificates, or with --broker the broker's, in PEM [default: the system's, for servers only]
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub tls_ca_cert_file: Option<PathBuf>,
    /// This process's certificate, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub tls_cert_file: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    pub tls_key_file: Option<PathBuf>,
}

/// What a process shows to its peers, and whom it lets in.
#[derive(Clone)]
pub struct Security {
    pub(super) token: Option<Secret>,
    pub(super) read_only_token: Option<Secret>,
    pub(super) tls: Arc<Tls>,
}

impl SecurityArgs {
    pub fn load(&self) -> anyhow::Result<Security> {
        let token = load_token("token", &self.token, &self.token_file)?;
        let read_only_token = load_token("read-only-token", &self.read_only_token, &self.read_only_token_file)?;
        ensure!(
            token.is_none() || token.as_ref().map(Secret::expose) != read_only_token.as_ref().map(Secret::expose),
            "the read-only token equals the token, so it could do everything: choose another"
        );
        let tls =
            Tls::load(self.tls_ca_cert_file.as_deref(), self.tls_cert_file.as_deref(), self.tls_key_file.as_deref())?;
        Ok(Security { token, read_only_token, tls: Arc::new(tls) })
    }
}

fn load_token(name: &str, value: &Option<Secret>, file: &Option<PathBuf>) -> anyhow::Result<Option<Secret>> {
    let Some(token) = Secret::from_either(name, value.as_ref(), file.as_deref())? else { return Ok(None) };
    let token = token.expose().trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the {name} must be one word of printable ASCII: make one with `openssl rand -hex 32`"
    );
    Ok(Some(token.into()))
}

/// Adds the `Caller` to a request that has a credential. gRPC calls without one end here; HTTP routes judge for
/// themselves, since they also take the broker's logins.
pub(super) async fn authenticate(State(security): State<Security>, mut request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<Peer>();
    let caller =
        peer.and_then(|peer| peer.certified.clone().or_else(|| security.token_holder(request.headers(), peer)));
    let path = request.uri().path();
    if path.starts_with("/quorate.") || path.starts_with("/grpc.") {
        // Another site's page can post a form through a browser that holds a certificate, but not with this type.
        let content_type = request.headers().get(header::CONTENT_TYPE);
        if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
            return Status::invalid_argument("a gRPC call needs the content type application/grpc").into_http();
        }
        if caller.is_none() && !path.starts_with("/grpc.health.") {
            return unauthenticated().into_http();
        }
    }
    if let Some(caller) = caller {
        request.extensions_mut().insert(caller);
    }
    next.run(request).await
}

impl Security {
    fn token_holder(&self, headers: &HeaderMap, peer: &Peer) -> Option<Caller> {
        let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let matches = |token: &Option<Secret>| {
            scheme.eq_ignore_ascii_case("bearer")
                && token.as_ref().is_some_and(|token| token.expose().as_bytes().ct_eq(given.as_bytes()).into())
        };
        let (name, role) = if matches(&self.token) {
            // Where certificates carry roles, a token that people hold must not pass for a coordinator or an agent.
            ("token", if self.tls.is_mutual() { Role::Operator } else { Role::Full })
        } else if matches(&self.read_only_token) {
            ("read-only token", Role::Viewer)
        } else {
            return None;
        };
        Some(Caller { name: format!("{name} from {}", peer.address.ip()), role })
    }
}
