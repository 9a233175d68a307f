//! Reaches a cluster as any administrator can: by AMQP and the management API.

mod amqp;
mod directory;
mod management;
mod survey;
mod tls;

pub use management::{ApiError, Management};
pub use tls::Trust;
