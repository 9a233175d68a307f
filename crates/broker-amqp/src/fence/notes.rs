//! What a process has learnt of a fence, and the next one could not find out again. It is kept in the broker.

use crate::management::{ApiError, Management};
use crate::state::parameters;

#[derive(Clone, Copy)]
pub enum Note {
    /// Clients may have got in. Getting back in wipes out the signs of that before the run's journal has it.
    Breach,
    /// Applications here log in by another backend, so no permission keeps them out while the limit is raised.
    Outsiders,
}

impl Note {
    fn name(self, vhost: &str) -> String {
        match self {
            Self::Breach => format!("quorate.breach.{vhost}"),
            Self::Outsiders => format!("quorate.outsiders.{vhost}"),
        }
    }

    pub async fn make(self, management: &Management, vhost: &str) -> Result<(), ApiError> {
        parameters::set(management, &self.name(vhost), "noted for as long as the fence is up".into()).await
    }

    pub async fn exists(self, management: &Management, vhost: &str) -> Result<bool, ApiError> {
        Ok(parameters::get(management, &self.name(vhost)).await?.is_some())
    }

    pub async fn clear(self, management: &Management, vhost: &str) -> Result<(), ApiError> {
        parameters::clear(management, &self.name(vhost)).await
    }
}
