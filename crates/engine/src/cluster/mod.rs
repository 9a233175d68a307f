//! The cluster as a coordinator reaches it: a directory for who is in it, the agents for everything exact.

mod agents;
mod inventory;
mod lease;

pub use agents::{Agent, Agents};
pub use inventory::{Cluster, Directory, Member};
pub(crate) use lease::Lease;
