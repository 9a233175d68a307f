//! Quorate's agent: reports on one RabbitMQ node, and copies the queues that it leads.

mod broker;
pub mod command;
mod machine;
mod peers;
mod service;
mod snapshot;
