//! Quorate's gRPC schemas, and what its coordinator and agent share.

pub mod logging;
mod model;
pub mod settings;
pub mod transport;

#[allow(clippy::all)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/quorate.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/quorate.v1.serde.rs"));
}

pub use model::temporary_queue_name;

/// The encoded schemas, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
