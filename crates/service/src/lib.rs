//! What makes a program a service: settings, TLS, tokens, logs and metrics.

pub mod logging;
pub mod metrics;
pub mod settings;
pub mod transport;

/// The coordinator and its agents must be of one release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The largest gRPC message between Quorate's own parts. It bounds the size of a virtual host's topology.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;
