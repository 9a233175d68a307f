//! Carries out what `quorate-core` decides: it drives runs and moves queues, and knows RabbitMQ only as a `Broker`.

mod backoff;
pub mod broker;
pub mod clock;
pub mod cluster;
pub mod coordinator;
pub mod executor;
pub mod failpoints;
#[cfg(fuzzing)]
pub mod fuzzing;
mod mover;
pub mod rescue;
mod run;
pub mod stage;
pub mod store;

pub use backoff::Backoff;
pub use run::RunLog;
