//! A `Broker` that works from inside a RabbitMQ 3.12 or 3.13 node, through the Erlang modules in `probe`.
//!
//! It moves the broker's own record of each message, which only the probe reads. This side copies pieces.

mod attach;
mod broker;
mod channel;
mod endpoint;
#[cfg(fuzzing)]
pub mod fuzzing;
mod labels;
mod link;
mod node;
mod own;
mod packet;
mod publisher;
mod reader;
#[cfg(test)]
mod tests;

pub use broker::Probe;
