//! Quorate's coordinator and command line.

pub mod api;
pub mod cli;
pub mod cluster;
pub mod definitions;
mod error;
pub mod report;
pub mod run;
mod serve;
