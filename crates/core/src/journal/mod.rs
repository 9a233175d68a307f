//! A run's journal: the state that its entries add up to.

mod moves;
mod orders;
mod pass;
mod report;
mod state;
#[cfg(test)]
mod tests;

pub use moves::{Fate, Landing, MoveState};
pub use pass::{Direction, Pass};
pub use report::summary;
pub use state::RunState;
