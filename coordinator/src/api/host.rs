//! What the service needs of whatever holds the coordinator.

use std::sync::Arc;

use async_trait::async_trait;
use quorate_core::Refusal;
use quorate_engine::RunLog;
use quorate_engine::coordinator::Coordinator;
use quorate_proto::v1::{Command, Options, QueueProgress, Run, StartRunRequest};

/// A request that makes a run go on.
#[derive(Clone)]
pub enum Order {
    Start { request: StartRunRequest, actor: String },
    Command { run: String, command: Command },
}

impl Order {
    /// Gives the runs that took it.
    pub async fn give(self, coordinator: &Coordinator) -> Result<Vec<Arc<RunLog>>, Refusal> {
        match self {
            Self::Start { request, actor } => coordinator.start(request, &actor).await,
            Self::Command { run, command } => Ok(vec![coordinator.command(&run, command).await?]),
        }
    }
}

#[async_trait]
pub trait Host: Send + Sync {
    /// One that knows the runs as they are now. It may be another at each call, so give it no orders.
    async fn coordinator(&self) -> Result<Arc<Coordinator>, Refusal>;

    async fn obey(self: Arc<Self>, order: Order) -> Result<Vec<Arc<RunLog>>, Refusal>;

    /// Fills in the defaults that depend on the host.
    fn complete(&self, options: Options) -> Options {
        options
    }

    fn view(&self, log: &RunLog) -> (Run, Vec<QueueProgress>) {
        log.view()
    }
}

/// One coordinator, supervised for as long as the process lives.
pub struct WithAgents(pub Arc<Coordinator>);

#[async_trait]
impl Host for WithAgents {
    async fn coordinator(&self) -> Result<Arc<Coordinator>, Refusal> {
        Ok(self.0.clone())
    }

    async fn obey(self: Arc<Self>, order: Order) -> Result<Vec<Arc<RunLog>>, Refusal> {
        order.give(&self.0).await
    }
}
