//! `--broker`: the coordinator and an executor for each node, all in this process, with their state in the broker.
//!
//! Looking takes no lock and writes nothing. An order takes the cluster's lock, which is then held until no run is left
//! to drive.

mod arguments;
mod driving;
mod engine;
mod orders;
mod spools;
mod view;

use std::sync::Arc;

use async_trait::async_trait;
use quorate_broker_amqp::Management;
use quorate_core::model::RunRules;
use quorate_core::{Reason, Refusal};
use quorate_engine::RunLog;
use quorate_engine::coordinator::{Coordinator, Settings};
use quorate_proto::v1::{Options, QueueProgress, Run, Staging};
use tokio::sync::{Mutex, watch};

pub use self::arguments::BrokerArgs;
use self::engine::Engine;
use self::view::{Driver, View};
use crate::api::host::{Host, Order};

/// Its clones are one.
#[derive(Clone)]
pub struct Agentless {
    engine: Arc<Engine>,
    view: Arc<View>,
    /// Held while an order is given, and while the cluster's lock is taken, regained or given up.
    turn: Arc<Mutex<()>>,
    /// Why it last left a run unfinished.
    left: watch::Sender<Option<String>>,
}

impl Agentless {
    /// Asks the broker nothing yet.
    pub fn new(management: Arc<Management>, args: &BrokerArgs, settings: Settings) -> anyhow::Result<Self> {
        let engine = Arc::new(Engine::new(management, args.amqp_url.clone(), args.state_directory()?, settings)?);
        let view = Arc::new(View::new(engine.clone()));
        Ok(Self { engine, view, turn: Arc::default(), left: watch::Sender::new(None) })
    }

    /// Whether a run would stand still if this process ended.
    pub fn is_driving(&self) -> bool {
        self.view.driver().is_here()
    }

    /// Resolves once the lock has been given up.
    pub async fn until_idle(&self) {
        self.view.until_not_driven_here().await;
    }

    /// Resolves, with the cause, if the lock is lost and cannot be had again.
    pub async fn until_left(&self) -> String {
        let mut left = self.left.subscribe();
        left.wait_for(Option::is_some).await.ok().and_then(|why| why.clone()).unwrap_or_default()
    }
}

#[async_trait]
impl Host for Agentless {
    async fn coordinator(&self) -> Result<Arc<Coordinator>, Refusal> {
        self.view.coordinator().await
    }

    /// In a task of its own, since a caller that goes away must not leave the lock half taken.
    async fn obey(self: Arc<Self>, order: Order) -> Result<Vec<Arc<RunLog>>, Refusal> {
        let obeyed = tokio::spawn(async move { self.take_order(order).await }).await;
        obeyed.map_err(|error| Reason::JournalFailed.because(error))?
    }

    /// A spool would tie the run to this machine.
    fn complete(&self, mut options: Options) -> Options {
        if options.staging == i32::from(Staging::Unspecified) {
            options.set_staging(Staging::Queue);
        }
        options
    }

    fn view(&self, log: &RunLog) -> (Run, Vec<QueueProgress>) {
        let (mut run, queues) = log.view();
        match self.view.driver() {
            _ if run.has_stopped() => {}
            Driver::Nobody => {
                run.next_command = format!("quorate resume {}", run.id);
                run.waiting_for = format!("the command that drove it has ended; `{}` continues it", run.next_command);
            }
            Driver::Regaining(cause) => run.waiting_for = format!("taking the cluster's lock again: {cause}"),
            Driver::Another | Driver::This => {}
        }
        (run, queues)
    }
}
