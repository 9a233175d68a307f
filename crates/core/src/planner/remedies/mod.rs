//! The policies that a plan offers, as commands or as a file to import.

pub mod commands;
pub mod companion;
