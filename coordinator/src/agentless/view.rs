//! The runs as this process knows them: its own while it drives, and otherwise as the broker has them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use quorate_broker_amqp::Lock;
use quorate_core::Refusal;
use quorate_engine::cluster::Directory;
use quorate_engine::coordinator::Coordinator;
use quorate_engine::store::Journals;
use quorate_proto::v1::JournalHead;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::engine::Engine;

/// How long a reading of the broker is good for.
pub const FRESH_FOR: Duration = Duration::from_millis(500);

/// Who holds the cluster's lock.
#[derive(Clone, PartialEq)]
pub enum Driver {
    Nobody,
    Another,
    This,
    /// This process, which has lost it for this reason.
    Regaining(String),
}

impl Driver {
    pub fn is_here(&self) -> bool {
        matches!(self, Self::This | Self::Regaining(_))
    }
}

pub struct View {
    engine: Arc<Engine>,
    latest: Mutex<Option<Reading>>,
    driver: watch::Sender<Driver>,
}

struct Reading {
    coordinator: Arc<Coordinator>,
    /// The nodes and the journals that it was made from.
    basis: (Vec<String>, Vec<JournalHead>),
    at: Instant,
}

impl View {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, latest: Mutex::default(), driver: watch::Sender::new(Driver::Nobody) }
    }

    /// As of the last `coordinator`.
    pub fn driver(&self) -> Driver {
        self.driver.borrow().clone()
    }

    pub async fn until_not_driven_here(&self) {
        _ = self.driver.subscribe().wait_for(|driver| !driver.is_here()).await;
    }

    pub async fn coordinator(&self) -> Result<Arc<Coordinator>, Refusal> {
        let mut latest = self.latest.lock().await;
        if let Some(reading) = latest.as_ref().filter(|last| self.driver().is_here() || last.at.elapsed() < FRESH_FOR) {
            return Ok(reading.coordinator.clone());
        }
        let Engine { management, journals, .. } = &*self.engine;
        // The lock is looked at on both sides, so that a run that begins or ends meanwhile does not seem abandoned.
        let (nodes, was_held) = try_join(self.nodes(), async { Ok(Lock::is_held(management).await?) }).await?;
        journals.refresh().await?;
        let is_held = was_held || Lock::is_held(management).await?;
        self.driver.send_replace(if is_held { Driver::Another } else { Driver::Nobody });
        self.read(&mut latest, nodes).await
    }

    /// A new coordinator of the claimed journals, which is shown from now on.
    pub async fn begin_driving(&self) -> Result<Arc<Coordinator>, Refusal> {
        let nodes = self.nodes().await?;
        let mut latest = self.latest.lock().await;
        let mut fresh = None;
        let coordinator = self.read(&mut fresh, nodes).await?;
        *latest = fresh;
        self.driver.send_replace(Driver::This);
        Ok(coordinator)
    }

    pub fn regaining(&self, cause: String) {
        self.driver.send_replace(Driver::Regaining(cause));
    }

    pub async fn end_driving(&self) {
        let mut latest = self.latest.lock().await;
        *latest = None;
        self.driver.send_replace(Driver::Nobody);
    }

    async fn nodes(&self) -> Result<Vec<String>, Refusal> {
        Ok(self.engine.management.members().await?.into_iter().map(|member| member.name).collect())
    }

    async fn read(&self, latest: &mut Option<Reading>, nodes: Vec<String>) -> Result<Arc<Coordinator>, Refusal> {
        let basis = (nodes, self.engine.journals.heads().await?);
        let coordinator = match latest.as_ref().filter(|last| last.basis == basis) {
            Some(last) => last.coordinator.clone(),
            None => self.engine.coordinator(&basis.0).await?,
        };
        *latest = Some(Reading { coordinator: coordinator.clone(), basis, at: Instant::now() });
        Ok(coordinator)
    }
}
