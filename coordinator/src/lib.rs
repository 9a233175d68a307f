//! Quorate's coordinator and command line.

mod api;
pub mod cli;
pub mod definitions;
mod remote;
pub mod report;
mod serve;
