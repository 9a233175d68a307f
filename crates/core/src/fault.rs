//! What can go wrong, sorted by what a run should do about it.

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    /// Another try would fail in the same way.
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
    /// An agent that shares the fence has to be let in.
    #[error("the agent has no connection behind the fence")]
    ShutOut,
    #[error("{0}")]
    Login(String),
    /// The virtual host is gone.
    #[error("{0}")]
    NotFound(String),
    /// A spool could not be written.
    #[error("{0}")]
    Disk(String),
    /// An agent's answer did not come, for this reason.
    #[error("{0}")]
    Silent(String),
    #[error("the agent is not leased to this coordinator")]
    NotLeased,
}

impl Fault {
    pub fn unavailable(why: impl ToString) -> Self {
        Self::Unavailable(why.to_string())
    }
}
