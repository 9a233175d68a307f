//! Drives runs for as long as this process holds the cluster's lock, and not a moment longer.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use quorate_broker_amqp::{InterruptRequest, Lock};
use quorate_core::Refusal;
use quorate_engine::coordinator::{Coordinator, supervise};
use quorate_engine::store::prune;
use quorate_engine::{Backoff, RunLog};
use quorate_proto::v1::{Command, Verb};
use tokio::sync::MutexGuard;
use tokio::time::{Instant, sleep, timeout};

use super::Agentless;
use super::engine::Engine;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// What is left after this long, the next command removes.
const TIDY_TIMEOUT: Duration = Duration::from_secs(20);

/// The lock, and a coordinator that knows every write made before it was taken.
pub struct Held {
    lock: Lock,
    pub coordinator: Arc<Coordinator>,
}

/// Oldest first.
pub fn running(coordinator: &Coordinator) -> Vec<Arc<RunLog>> {
    running_among(&coordinator.runs())
}

pub fn running_among(runs: &[Arc<RunLog>]) -> Vec<Arc<RunLog>> {
    runs.iter().filter(|log| log.read(|state| state.stopped.is_none())).cloned().collect()
}

impl Agentless {
    /// None if another connection has it.
    pub(super) async fn take_lock(&self) -> Result<Option<Held>, Refusal> {
        let Engine { management, amqp_url, journals, .. } = &*self.engine;
        let Some(lock) = Lock::take(management, amqp_url.as_deref()).await? else { return Ok(None) };
        let loaded = async {
            journals.claim().await?;
            // It was meant for an earlier holder. Whoever still waits for it asks again.
            InterruptRequest::withdraw(management).await?;
            prune(journals, SystemTime::now()).await?;
            self.view.begin_driving().await
        };
        match loaded.await {
            Ok(coordinator) => Ok(Some(Held { lock, coordinator })),
            Err(refusal) => {
                self.release(lock).await;
                Err(refusal)
            }
        }
    }

    pub(super) async fn give_up(&self, held: Held) {
        self.release(held.lock).await;
        self.view.end_driving().await;
    }

    async fn release(&self, lock: Lock) {
        let Engine { management, journals, .. } = &*self.engine;
        let tidy = async {
            let tidied = journals.release().await;
            InterruptRequest::withdraw(management).await?;
            lock.release().await?;
            tidied
        };
        if let Ok(Err(error)) = timeout(TIDY_TIMEOUT, tidy).await {
            tracing::warn!("cannot tidy up: {error}");
        }
        journals.disclaim().await;
    }

    /// Goes on in the background until no run is left, or the lock is lost for good.
    pub(super) fn drive(&self, held: Held) {
        self.left.send_replace(None);
        tokio::spawn(self.clone().drive_out(held));
    }

    async fn drive_out(self, mut held: Held) {
        loop {
            // Every step is taken inside this task.
            let supervisor = tokio::spawn(supervise(held.coordinator.clone()));
            let ended = tokio::select! {
                biased;
                cause = held.lock.lost() => Err(cause),
                () = self.keep_journals() => Err("the broker no longer shows this command's claim".into()),
                never = self.take_interrupts(&held.coordinator) => match never {},
                turn = self.until_stopped(&held.coordinator) => Ok(turn),
            };
            supervisor.abort();
            _ = supervisor.await;
            let Err(cause) = ended else { return self.give_up(held).await };

            tracing::warn!("lost the cluster's lock: {cause}");
            self.view.regaining(cause);
            let _turn = self.turn.lock().await;
            self.engine.journals.disclaim().await;
            held.lock.abandon().await;
            match self.regain().await {
                Ok(again) => held = again,
                Err(why) => {
                    tracing::error!("{why}");
                    self.left.send_replace(Some(why));
                    return self.view.end_driving().await;
                }
            }
        }
    }

    /// With the turn, so that no order can come before the lock is given up.
    async fn until_stopped(&self, coordinator: &Coordinator) -> MutexGuard<'_, ()> {
        loop {
            for log in running(coordinator) {
                log.until_stopped().await;
            }
            let turn = self.turn.lock().await;
            if running(coordinator).is_empty() {
                return turn;
            }
        }
    }

    /// Returns when the claim on them is gone.
    async fn keep_journals(&self) {
        let journals = &self.engine.journals;
        while journals.is_claimed().await {
            sleep(POLL_INTERVAL).await;
            if let Err(error) = journals.tidy().await {
                tracing::warn!("{error}");
            }
        }
    }

    async fn take_interrupts(&self, coordinator: &Coordinator) -> Infallible {
        loop {
            sleep(POLL_INTERVAL).await;
            if let Ok(Some(InterruptRequest { run, actor })) = InterruptRequest::posted(&self.engine.management).await {
                // Whoever asked reads the answer from the journal.
                _ = coordinator
                    .command(&run, Command { verb: Verb::Interrupt.into(), actor, ..Command::default() })
                    .await;
            }
        }
    }

    async fn regain(&self) -> Result<Held, String> {
        let patience = self.engine.settings.stall_deadline;
        let (deadline, mut waits) = (Instant::now() + patience, Backoff::default());
        loop {
            let cause = match self.take_lock().await {
                Ok(Some(held)) => return Ok(held),
                Ok(None) if self.engine.journals.is_claimed_by_another().await.is_ok_and(|claimed| claimed) => {
                    return Err(
                        "this command lost the cluster's lock, and another command now drives the run: follow \
                                it with `quorate status --wait`"
                            .into(),
                    );
                }
                Ok(None) => "the broker has yet to notice that the last connection is gone".into(),
                Err(refusal) => refusal.message,
            };
            if Instant::now() > deadline {
                let patience = humantime::format_duration(patience);
                return Err(format!(
                    "this command has been without the cluster's lock for {patience}, so it leaves the run unfinished: \
                     {cause}; continue it with `quorate resume`"
                ));
            }
            self.view.regaining(cause);
            sleep(waits.next_wait()).await;
        }
    }
}
