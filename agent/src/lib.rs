//! Quorate's agent: reports on one RabbitMQ node, and copies the queues that it leads.

mod amqp;
pub mod command;
mod fault;
#[cfg(fuzzing)]
pub mod fuzzing;
mod lease;
mod mover;
mod node;
mod rescue;
mod service;
mod snapshot;
mod stage;
