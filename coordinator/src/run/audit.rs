//! Has every new queue read again before clients are let in.

use std::time::Duration;

use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{AuditQueuesRequest, MoveEvent, Step};
use tonic::{Code, Status};

use super::driver::Driver;
use crate::cluster::Agent;

const QUEUES_A_REQUEST: usize = 250;
const AUDIT_TIMEOUT: Duration = Duration::from_secs(300);

impl Driver<'_> {
    /// False if some queue has to be rebuilt first.
    pub async fn audit(&self) -> bool {
        let queues: Vec<_> = self.pass(|pass| {
            pass.moves.iter().filter(|state| state.is_auditable()).map(|state| state.plan.queue.clone()).collect()
        });
        let mut is_sound = true;
        for queues in queues.chunks(QUEUES_A_REQUEST) {
            for MoveEvent { queue, kind } in self.ask_any(|agent| self.try_audit(agent, queues)).await {
                if let Some(outcome) = kind.and_then(|kind| self.admit(&queue, kind).ok()) {
                    is_sound &= !matches!(outcome, Kind::Lost(_));
                    self.record_outcome(&queue, outcome);
                }
            }
        }
        is_sound
    }

    async fn try_audit(&self, agent: &Agent, queues: &[String]) -> Result<Vec<MoveEvent>, Status> {
        let request = self.log.read(|state| AuditQueuesRequest {
            authority: self.authority(),
            tasks: queues
                .iter()
                .filter_map(|queue| state.task(queue, Step::Clean, quorate_engine::clock::now()))
                .collect(),
            impatient: state.halted.is_some(),
        });
        let outcome = agent.within(AUDIT_TIMEOUT, agent.client().audit_queues(request)).await;
        if let Some(lifted) = outcome.as_ref().err().filter(|status| status.code() == Code::Aborted) {
            self.mend_fence(lifted.message()).await;
        }
        outcome.map(|response| response.events)
    }
}
