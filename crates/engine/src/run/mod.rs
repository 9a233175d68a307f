//! One run: its journal, and the actions that take it to its end.

mod audit;
mod context;
mod driver;
mod entry;
mod fence;
mod fencing;
mod log;
mod moves;
mod planning;
mod snapshots;
pub mod steps;
mod storing;

pub use self::context::Run;
pub use self::driver::drive;
pub(crate) use self::log::EPOCH_LEAP;
pub use self::log::RunLog;
pub use self::planning::{Planner, Proposal};
