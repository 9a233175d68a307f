//! What Ctrl-C does to a command that follows a run.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use quorate_proto::v1::InterruptRunRequest;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use super::client::Client;
use super::output::{Exit, Failure, note};

/// An interrupt that has not reached the journal is lost with the lock, so it is repeated.
const REPEAT_INTERVAL: Duration = Duration::from_secs(1);

pub struct CtrlC {
    signal: Signal,
    /// It holds for the later runs of the command too.
    is_interrupting: bool,
}

impl CtrlC {
    pub fn catch() -> anyhow::Result<Self> {
        Ok(Self { signal: signal(SignalKind::interrupt()).context("cannot catch Ctrl-C")?, is_interrupting: false })
    }

    /// Resolves when the user leaves. Where this process drives the run, the first Ctrl-C interrupts it instead.
    pub async fn until_left(&mut self, client: &Client, id: &str) {
        if !self.is_interrupting {
            self.signal.recv().await;
            if !client.is_driving() {
                return;
            }
            self.is_interrupting = true;
            note(
                "Interrupting: the queues in flight are finished, and clients let back in. Ctrl-C again leaves at once.",
            );
        }
        tokio::select! {
            _ = self.signal.recv() => {}
            never = keep_interrupting(client, id) => match never {},
        }
    }

    /// What to tell the user who has left.
    pub fn farewell(&self, client: &Client, id: &str) -> Failure {
        let message = match self.is_interrupting {
            true => format!(
                "Left the run unfinished, and clients may still be kept out. Continue it with `quorate resume {id}`."
            ),
            false => format!(
                "Detached, and the run goes on. Follow it with `quorate status {id} --wait`, or stop it with `quorate \
                 interrupt {id}`."
            ),
        };
        client.fail(Exit::Detached, message)
    }
}

async fn keep_interrupting(client: &Client, id: &str) -> Infallible {
    loop {
        _ = client.api().interrupt_run(InterruptRunRequest { run_id: id.into() }).await;
        sleep(REPEAT_INTERVAL).await;
    }
}
