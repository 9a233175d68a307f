//! As much AMQP 0-9-1 as a copy needs. Content frames pass through untouched, so every byte of a message is kept and
//! none has to be UTF-8.

mod channel;
mod content;
mod frame;
pub mod method;
mod publisher;
#[cfg(test)]
mod tests;

pub use channel::{Channel, Ledger, Opening};
pub use content::{Boundaries, Properties, write_content, write_without_header};
pub use frame::{Frame, Kind, Malformed};
pub use publisher::{Publisher, Window};
