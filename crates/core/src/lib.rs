//! What Quorate decides: plans, a run's state, and what may be concluded from a queue. Nothing here touches a network,
//! a disk, a clock or a runtime.

pub mod decide;
pub mod definitions;
mod fault;
pub mod journal;
pub mod model;
mod observation;
pub mod planner;
mod refusal;
pub mod task;

pub use fault::{Fault, Result};
pub use observation::{Ledger, Observation};
pub use refusal::{Reason, Refusal, blockers};
