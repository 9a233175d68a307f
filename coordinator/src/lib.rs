//! Quorate's coordinator and command line.

pub mod cli;
pub mod definitions;
pub mod planner;
pub mod report;
