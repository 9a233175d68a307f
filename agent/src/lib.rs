//! Quorate's agent: reports on one RabbitMQ node, and copies the queues that it leads.

pub mod amqp;
pub mod command;
mod fault;
mod lease;
mod mover;
mod node;
mod rescue;
mod service;
mod snapshot;
pub mod stage;
