//! What a command with no agents keeps in the broker, so that losing its machine loses nothing.

mod interrupt;
mod journal;
mod journals;
mod lock;
pub(crate) mod parameters;
mod part;
#[cfg(test)]
mod tests;

pub use self::interrupt::InterruptRequest;
pub use self::journals::BrokerJournals;
pub use self::lock::Lock;
pub(crate) use self::lock::WORKING_DESCRIPTION;
