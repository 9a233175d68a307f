//! The coordinator's interfaces. Each is a thin layer over `run::Coordinator`.

pub mod grpc;
pub mod http;
