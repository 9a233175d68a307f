//! Quorate's coordinator and command line.

pub mod definitions;
pub mod planner;
