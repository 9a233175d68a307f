//! Runs Quorate in one thread against a simulated cluster, with faults and time that a seed decides.

pub mod cluster;
pub mod contract;
mod dice;
pub mod gate;
