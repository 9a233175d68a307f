//! The checks, one family to a file.

pub mod adapter;
pub mod clients;
pub mod cluster;
pub mod disk;
pub mod fence;
pub mod links;
pub mod login;
pub mod policies;
pub mod queues;
pub mod redeclaration;
pub mod replicas;
pub mod republishing;
pub mod rollback;
pub mod upgrade;
