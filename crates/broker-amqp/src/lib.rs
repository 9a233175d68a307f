//! Reaches a cluster as any administrator can: by AMQP and the management API.

mod adapter;
mod amqp;
mod barrier;
mod broker;
mod depth;
mod directory;
mod fence;
mod head;
mod labels;
mod leftovers;
mod management;
mod members;
mod messages;
mod names;
mod observe;
mod own;
mod session;
mod state;
mod survey;
mod tls;
mod topology;
mod view;

pub use adapter::Adapter;
pub use management::{ApiError, Management};
pub use state::{BrokerJournals, InterruptRequest, Lock};
pub use tls::Trust;
