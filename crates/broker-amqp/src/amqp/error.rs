//! Why a connection or a channel failed.

use quorate_core::Fault;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AmqpError {
    /// The broker closed the channel, or its connection.
    #[error("the broker answered {code} {text}")]
    Closed { code: u16, text: String },
    #[error("lost the broker's AMQP connection: {0}")]
    Lost(String),
    #[error("malformed AMQP: {0}")]
    Malformed(&'static str),
}

impl AmqpError {
    pub const ACCESS_REFUSED: u16 = 403;
    pub const NOT_FOUND: u16 = 404;
    pub const PRECONDITION_FAILED: u16 = 406;
    pub const NOT_ALLOWED: u16 = 530;
}

impl From<std::io::Error> for AmqpError {
    fn from(error: std::io::Error) -> Self {
        Self::Lost(error.to_string())
    }
}

impl From<AmqpError> for Fault {
    fn from(error: AmqpError) -> Self {
        match &error {
            // It gives back what the channel held, as any end of a channel does.
            AmqpError::Closed { text, .. } if text.contains("delivery acknowledgement") => Self::unavailable(error),
            AmqpError::Closed { code: AmqpError::ACCESS_REFUSED | AmqpError::PRECONDITION_FAILED, .. } => {
                Self::Refused(error.to_string())
            }
            _ => Self::unavailable(error),
        }
    }
}
