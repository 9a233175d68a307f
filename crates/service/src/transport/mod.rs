//! Connections between Quorate's parts: TLS, credentials, and one port for gRPC and HTTP.

mod access;
mod client;
mod connections;
pub mod faults;
mod http;
mod security;
mod server;
mod tls;
mod tuning;

pub use access::{Caller, Need, Peer, Role, authorize};
pub use client::{Connection, explain, is_loopback_host, root_cause};
pub use http::http_client;
pub use security::{Security, SecurityArgs};
pub use server::{Listener, standard_routes};
pub use tls::{read_certificates, read_key};
