//! Carries out what `quorate-core` decides: it drives runs and moves queues, and knows RabbitMQ only as a `Broker`.

mod backoff;
pub mod broker;
pub mod clock;
pub mod failpoints;
pub mod store;

pub use backoff::Backoff;
