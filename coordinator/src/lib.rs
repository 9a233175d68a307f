//! Quorate's coordinator and command line.

pub mod definitions;
pub mod planner;
pub mod cli;
pub mod report;
