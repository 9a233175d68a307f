//! As much AMQP 0-9-1 as a move needs.
//!
//! Client libraries decode a message's properties, and then refuse text that is not UTF-8 or sort a nested table. Here
//! content frames pass through untouched, so every byte of a message is kept.

mod channel;
mod connection;
mod content;
mod endpoint;
mod error;
mod frame;
mod handshake;
pub mod method;
mod routes;
#[cfg(test)]
mod tests;

pub use channel::{Channel, Got};
pub use connection::Connection;
pub use content::{Boundaries, Properties, write_header, write_without_header};
pub use endpoint::Endpoint;
pub use error::AmqpError;
pub use frame::{Frame, Kind};
pub use routes::Room;
