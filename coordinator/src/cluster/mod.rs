//! The cluster as the coordinator reaches it: the management API for who is in it, the agents for everything exact.

mod agents;
mod inventory;
mod management;

pub use agents::{Agent, Agents};
pub use management::{Management, Member};

pub struct Cluster {
    pub management: Management,
    pub agents: Agents,
}
