//! Has every new queue read again before clients are let in.

use std::time::Duration;

use quorate_core::{Fault, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{MoveEvent, Step};

use super::context::Run;
use super::{fence, steps};
use crate::cluster::Agent;

const QUEUES_A_REQUEST: usize = 250;
const AUDIT_TIMEOUT: Duration = Duration::from_secs(300);

/// False if some queue has to be rebuilt first.
pub async fn audit(run: &Run<'_>) -> bool {
    let queues: Vec<_> = run.log.pass(|pass| {
        pass.moves.iter().filter(|state| state.is_auditable()).map(|state| state.plan.queue.clone()).collect()
    });
    let mut is_sound = true;
    for queues in queues.chunks(QUEUES_A_REQUEST) {
        for MoveEvent { queue, kind } in run.ask_any(|agent| try_audit(run, agent, queues)).await {
            if let Some(outcome) = kind.and_then(|kind| steps::admit(run.log, &queue, kind).ok()) {
                is_sound &= !matches!(outcome, Kind::Lost(_));
                steps::record(run.log, &queue, outcome);
            }
        }
    }
    is_sound
}

async fn try_audit(run: &Run<'_>, agent: &Agent, queues: &[String]) -> Result<Vec<MoveEvent>> {
    let tasks = queues.iter().map(|queue| steps::task(run.log, queue, Step::Clean)).collect::<Result<Vec<_>>>()?;
    let impatient = run.log.read(|state| state.halted.is_some());
    let outcome = agent.within(AUDIT_TIMEOUT, agent.executor.audit(run.authority, &tasks, impatient)).await;
    if outcome == Err(Fault::Unfenced) {
        fence::mend(run).await;
    }
    outcome
}
