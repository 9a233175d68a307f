//! Who is in the cluster.

use async_trait::async_trait;
use quorate_core::Refusal;
use quorate_engine::cluster::{Directory, Member};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::management::{ApiError, Management, found};
use crate::state::WORKING_DESCRIPTION;

impl Management {
    /// For what every broker has, so that its absence means a wrong address.
    pub(crate) async fn get_always<T: DeserializeOwned>(&self, resource: &str) -> Result<T, ApiError> {
        found(self.get(&[resource]).await)?.ok_or_else(|| self.unreachable("it answered 404 Not Found"))
    }

    pub(crate) async fn broker_version(&self) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct Overview {
            rabbitmq_version: String,
        }
        Ok(self.get_always::<Overview>("overview").await?.rabbitmq_version)
    }
}

#[async_trait]
impl Directory for Management {
    async fn version(&self) -> Result<String, Refusal> {
        Ok(self.broker_version().await?)
    }

    async fn members(&self) -> Result<Vec<Member>, Refusal> {
        #[derive(Deserialize)]
        struct Node {
            name: String,
            running: bool,
        }
        let nodes: Vec<Node> = self.get_always("nodes").await?;
        Ok(nodes.into_iter().map(|Node { name, running }| Member { name, running }).collect())
    }

    async fn vhosts(&self) -> Result<Vec<String>, Refusal> {
        #[derive(Deserialize)]
        struct Vhost {
            name: String,
            description: Option<String>,
        }
        let mut vhosts: Vec<Vhost> = self.get_always("vhosts").await?;
        vhosts.retain(|vhost| vhost.description.as_deref() != Some(WORKING_DESCRIPTION));
        Ok(vhosts.into_iter().map(|vhost| vhost.name).collect())
    }
}
