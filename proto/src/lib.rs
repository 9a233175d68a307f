//! Quorate's gRPC schemas, and what its coordinator and agent share.

mod backoff;
pub mod failpoints;
pub mod journal;
pub mod logging;
pub mod metrics;
mod model;
pub mod settings;
pub mod transport;

#[allow(clippy::all)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/quorate.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/quorate.v1.serde.rs"));
}

pub use backoff::Backoff;
pub use model::{LOSSY_FOR_STAGING, memory_cost, now, temporary_queue_name};

/// The coordinator and its agents must be of one release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The largest gRPC message between Quorate's own parts. It bounds the size of a host's topology.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// The encoded schemas, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
