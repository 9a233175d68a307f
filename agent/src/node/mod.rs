//! The broker node beside this agent.

mod attach;
mod health;
mod labels;
mod probe;
mod queries;

pub use health::report;
pub use labels::Labels;
pub use probe::Probe;
pub use queries::{Label, Ledger, Observation, TakeOver};
