//! The coordinator's interfaces. Each is a thin layer over the engine's `Coordinator`.

mod error;
pub mod grpc;
pub mod host;
pub mod http;
