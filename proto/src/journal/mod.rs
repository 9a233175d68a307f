//! A run's journal: how it is stored, and the state that its entries add up to.

mod moves;
mod pass;
mod report;
mod state;
mod store;
#[cfg(test)]
mod tests;

pub use moves::{Fate, MoveState};
pub use pass::{Direction, Pass};
pub use state::RunState;
pub use store::{Store, StoreError};
