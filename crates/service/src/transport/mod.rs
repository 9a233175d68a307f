//! Connections between Quorate's parts: TLS, credentials, and one port for gRPC and HTTP.

mod access;
mod client;
mod connections;
mod server;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use access::{Caller, Need, Peer, Role, authorize};
use anyhow::ensure;
pub use client::{Connection, explain, is_loopback_host, root_cause};
pub use server::{Listener, standard_routes};
use tls::Tls;

use crate::settings::Secret;

/// Together these notice a dead or frozen peer within ten seconds.
const PING_INTERVAL: Duration = Duration::from_secs(3);
const PING_TIMEOUT: Duration = Duration::from_secs(7);

/// Wide enough to stream a spool at disk speed. They also bound what a peer can make this process buffer.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
const FRAME_BYTES: u32 = 256 << 10;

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
    /// The CA that signs Quorate's certificates, in PEM [default: the system's, for servers only]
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
    token: Option<Secret>,
    read_only_token: Option<Secret>,
    tls: Arc<Tls>,
}

impl SecurityArgs {
    pub fn load(&self) -> anyhow::Result<Security> {
        let token = load_token("token", &self.token, &self.token_file)?;
        let read_only_token = load_token("read-only-token", &self.read_only_token, &self.read_only_token_file)?;
        ensure!(
            token.is_none() || token.as_ref().map(Secret::expose) != read_only_token.as_ref().map(Secret::expose),
            "the read-only token equals the token, so it could do everything: choose another"
        );
        Ok(Security { token, read_only_token, tls: Arc::new(Tls::load(self)?) })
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
