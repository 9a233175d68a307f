//! Quorate's coordinator and command line.

mod agentless;
mod api;
pub mod cli;
pub mod definitions;
mod limits;
mod remote;
pub mod report;
mod serve;
