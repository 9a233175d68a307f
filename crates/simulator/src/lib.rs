//! Runs Quorate in one thread against a simulated cluster, with faults and time that a seed decides.

pub mod campaign;
mod clock;
pub mod cluster;
pub mod contract;
mod dice;
pub mod gate;
mod system;
pub mod trial;

use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
