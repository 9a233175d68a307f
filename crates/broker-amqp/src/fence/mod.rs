//! The fence is a connection limit of 0, which makes no exception for Quorate. So its connections are opened first, and
//! kept.

pub mod clients;
pub mod entry;
pub mod notes;
mod permissions;
pub mod seats;
pub mod settings;
