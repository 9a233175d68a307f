//! Quorate's four processes, with their disks and the network between them. All that they run is the engine's own.

mod journals;
mod machines;
mod network;
mod processes;
mod spools;

pub use self::machines::{Fortune, Luck, Machines, Process, Side};
pub use self::processes::System;
