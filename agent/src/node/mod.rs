//! The broker node beside this agent.

mod attach;
mod health;
mod probe;
mod queries;

pub use health::report;
pub use probe::Probe;
pub use queries::{Ledger, Observation, TakeOver};
