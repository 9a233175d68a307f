//! Real RabbitMQ clusters with Quorate beside them, for the end-to-end tests, the benchmark, the demo and the soak.

mod agentless;
mod backlogs;
mod binaries;
mod busy;
mod cli;
mod client;
mod cluster;
mod delay;
mod hammer;
mod install;
mod management;
mod memory;
mod messages;
mod node;
mod partitions;
mod process;
mod runs;
mod sandbox;
mod tls;
pub mod tools;
mod vhost;
mod wait;

pub use agentless::{IMPERSONATOR, without_agents};
pub use backlogs::{Backlog, Backlogs};
pub use binaries::Binaries;
pub use busy::Busy;
pub use cli::{Cli, Outcome};
pub use client::{Client, table, text};
pub use cluster::{Cluster, Shape};
pub use delay::address as delayed;
pub use hammer::Hammer;
pub use install::tool;
pub use management::{Management, loopback_http};
pub use memory::peak_memory;
pub use messages::{Damage, Message, backlog, ensure_same};
pub use node::{Node, Ports};
pub use process::{Launch, Process, signal};
pub use runs::outage;
pub use vhost::Vhost;
pub use wait::{be_patient_for, eventually};

/// The RabbitMQ administrator that Quorate and the fixtures log in as.
pub const USERNAME: &str = "operator";
pub const PASSWORD: &str = "harness-password";
/// The bearer token of the coordinator and the agents.
pub const TOKEN: &str = "harness-token-for-loopback-only";
