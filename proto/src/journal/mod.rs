//! A run's journal: how it is stored, and the state that its entries add up to.

mod moves;
mod report;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use moves::MoveState;
pub use state::{Direction, Pass, RunState};
pub use store::{Store, StoreError};
