//! What can go wrong, sorted by what the coordinator should do about it.

use quorate_engine::store::StoreError;
use quorate_service::transport::explain;
use tonic::{Code, Status};

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    /// The move cannot succeed.
    #[error("{0}")]
    Refused(String),
    /// The queue holds messages that the stage lacks.
    #[error("{0}")]
    Stale(String),
    /// The new queue has to be rebuilt from the stage.
    #[error("{0}")]
    Lost(String),
    #[error("the virtual host's connection limit was changed from outside while it was fenced")]
    Unfenced,
    #[error("{0}")]
    Login(String),
    #[error("{0}")]
    NotFound(String),
    /// A spool could not be written.
    #[error("{0}")]
    Disk(String),
    /// The broker closed a channel.
    #[error("the broker answered {code} {text}")]
    Broker { code: u16, text: String },
}

impl Fault {
    pub const ACCESS_REFUSED: u16 = 403;
    pub const PRECONDITION_FAILED: u16 = 406;
    pub const INTERNAL_ERROR: u16 = 541;

    /// For a request that the broker would refuse again if it refused it once.
    pub fn lasting(self) -> Self {
        match self {
            Self::Broker { code: Self::ACCESS_REFUSED | Self::PRECONDITION_FAILED, .. } => {
                Self::Refused(self.to_string())
            }
            other => other,
        }
    }

    pub fn from_peer(node: &str, status: &Status) -> Self {
        match status.code() {
            Code::ResourceExhausted => Self::Disk(format!("on {node}, {}", status.message())),
            _ => Self::Unavailable(format!("the spool copy on {node} is unavailable: {}", explain(status))),
        }
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        let code = match fault {
            Fault::Unavailable(_) | Fault::Broker { .. } => Code::Unavailable,
            Fault::Refused(_) | Fault::Stale(_) | Fault::Lost(_) => Code::FailedPrecondition,
            Fault::Unfenced => Code::Aborted,
            Fault::Login(_) => Code::Unauthenticated,
            Fault::NotFound(_) => Code::NotFound,
            Fault::Disk(_) => Code::ResourceExhausted,
        };
        Status::new(code, fault.to_string())
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// An error on a socket to the broker.
pub fn broker_lost(error: std::io::Error) -> Fault {
    Fault::Unavailable(format!("lost the broker: {error}"))
}
