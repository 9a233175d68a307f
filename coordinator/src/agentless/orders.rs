//! Takes the lock for an order, or passes an interrupt on to the command that has it.

use std::sync::Arc;
use std::time::Duration;

use quorate_broker_amqp::InterruptRequest;
use quorate_core::decide::admit_command;
use quorate_core::{Reason, Refusal};
use quorate_engine::RunLog;
use quorate_engine::coordinator::Coordinator;
use quorate_proto::v1::{Command, StartRunRequest, Verb};
use tokio::time::{Instant, sleep};

use super::Agentless;
use super::driving::{running, running_among};
use super::engine::COORDINATOR_ID;
use super::view::{Driver, FRESH_FOR};
use crate::api::host::Order;

/// Longer than the lock outlives a holder whose machine has vanished.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(60);
const ADOPTION_INTERVAL: Duration = Duration::from_secs(2);

type Taken = Result<Vec<Arc<RunLog>>, Refusal>;

impl Agentless {
    pub(super) async fn take_order(&self, order: Order) -> Taken {
        let _turn = self.turn.lock().await;
        if self.is_driving() {
            return self.give(order, &*self.view.coordinator().await?).await;
        }
        if let Order::Command { run, command } = &order
            && command.verb() == Verb::Interrupt
            && let Some(log) = self.interrupt_elsewhere(run, command).await?
        {
            return Ok(vec![log]);
        }
        let held = match (self.take_lock().await, &order) {
            (Err(refusal), Order::Start { request, .. }) => {
                return Err(self.blockers(request).await.unwrap_or(refusal));
            }
            (taken, _) => taken?.ok_or_else(locked)?,
        };
        let abandoned = running(&held.coordinator);
        let taken = self.give(order, &held.coordinator).await;
        // An order that changes nothing must not set another run going.
        match taken.as_ref().is_ok_and(|logs| !running_among(logs).is_empty()) {
            true => self.drive(held),
            false => self.give_up(held).await,
        }
        taken.map_err(|refusal| match abandoned.first() {
            Some(log) if refusal.reason == Reason::RunActive => Reason::RunActive.because(format!(
                "run {0} is unfinished, and the command that drove it has ended: continue it with `quorate resume {0}`",
                log.id
            )),
            _ => refusal,
        })
    }

    /// Never returns. It continues each run whose command has ended, as a coordinator of agents would.
    pub async fn adopt_runs(self) {
        loop {
            if let Err(refusal) = self.adopt().await {
                tracing::warn!("{refusal}");
            }
            sleep(ADOPTION_INTERVAL).await;
        }
    }

    async fn adopt(&self) -> Result<(), Refusal> {
        let _turn = self.turn.lock().await;
        let seen = self.view.coordinator().await?;
        if self.view.driver() != Driver::Nobody || running(&seen).is_empty() {
            return Ok(());
        }
        self.require_spools(&running(&seen))?;
        let Some(held) = self.take_lock().await? else { return Ok(()) };
        let runs = running(&held.coordinator);
        let ready = self.require_spools(&runs).and_then(|()| self.mark_spools(&runs));
        match ready {
            Ok(()) => self.drive(held),
            Err(_) => self.give_up(held).await,
        }
        ready
    }

    async fn give(&self, order: Order, coordinator: &Coordinator) -> Taken {
        match &order {
            Order::Start { request, .. } => {
                self.engine.spools.prepare(request.options.as_ref().map(|it| it.staging()).unwrap_or_default())?;
            }
            Order::Command { command, .. } if command.discard_stages => {}
            Order::Command { run, .. } => {
                self.require_spools(&[running(coordinator), vec![coordinator.find(run).await?]].concat())?;
            }
        }
        let logs = order.give(coordinator).await?;
        self.mark_spools(&running_among(&logs)).map(|()| logs)
    }

    fn require_spools(&self, runs: &[Arc<RunLog>]) -> Result<(), Refusal> {
        runs.iter().try_for_each(|log| log.read(|state| self.engine.spools.require(state)))
    }

    fn mark_spools(&self, runs: &[Arc<RunLog>]) -> Result<(), Refusal> {
        runs.iter().try_for_each(|log| log.read(|state| self.engine.spools.mark(state)))
    }

    /// A login that cannot take the lock is better explained by the check, which names what it lacks.
    async fn blockers(&self, request: &StartRunRequest) -> Option<Refusal> {
        let (selection, options) = (request.selection.as_ref()?, request.options.as_ref()?);
        let proposals = self.view.coordinator().await.ok()?.check(selection, options).await.ok()?;
        let plans = proposals.iter().map(|proposal| &proposal.planned.plan);
        plans.clone().any(|plan| !plan.ready).then(|| Refusal::blocked(plans))
    }

    /// Returns once the journal shows the interrupt. None if no command holds the lock, so that this one has to.
    async fn interrupt_elsewhere(&self, run: &str, command: &Command) -> Result<Option<Arc<RunLog>>, Refusal> {
        let management = &self.engine.management;
        let run = self.view.coordinator().await?.find(run).await?.id.clone();
        let request = InterruptRequest { run, actor: command.actor.clone() };
        let deadline = Instant::now() + INTERRUPT_PATIENCE;
        let mut is_posted = false;
        let outcome = async {
            loop {
                let log = self.view.coordinator().await?.find(&request.run).await?;
                let has_arrived = is_posted && log.read(|state| state.interrupted);
                if has_arrived || !log.read(|state| admit_command(state, command, COORDINATOR_ID))? {
                    return Ok(Some(log));
                } else if self.view.driver() == Driver::Nobody {
                    return Ok(None);
                } else if Instant::now() > deadline {
                    let why = "the command that holds the cluster's lock does not answer: end it, and ask again";
                    return Err(Reason::RunActive.because(why));
                }
                is_posted = true;
                request.post(management).await?;
                sleep(FRESH_FOR).await;
            }
        }
        .await;
        if is_posted {
            // The next command to take the lock withdraws it too.
            _ = InterruptRequest::withdraw(management).await;
        }
        outcome
    }
}

fn locked() -> Refusal {
    Reason::RunActive.because(
        "another command is driving this cluster: follow its run with `quorate status --wait`; if its machine is gone, \
         its lock ends within a minute",
    )
}
