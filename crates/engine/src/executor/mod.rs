//! Whoever does to one node's broker what a run orders: an agent, or this process itself.

mod health;
mod interface;
mod lease;
mod local;

pub use self::interface::{Executor, Machine, SnapshotOrder};
pub use self::local::Local;
pub use crate::mover::Tools;
