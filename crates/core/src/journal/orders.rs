//! Turns a move's state into the order for a step.

use pbjson_types::Timestamp;
use quorate_proto::v1::Step;

use super::{Fate, Landing, RunState};
use crate::model::{since_1970, temporary_queue_name};
use crate::task::{Aim, Clients, Confirmed, Contents, Handling, Landed, Removal, Task, Trial};

impl RunState {
    /// For a move of the latest pass.
    pub fn task(&self, queue: &str, step: Step, now: Timestamp) -> Option<Task> {
        let pass = self.passes.last()?;
        let state = pass.get(queue)?;
        let timestamp_ms = u64::try_from(since_1970(pass.prepared_at?).as_millis()).ok()?;
        let aim = if state.refused.is_some() { Aim::Source } else { Aim::Target };
        let (source, target) = aim.declarations(&state.plan)?;
        let is_in_place = state.in_place || pass.reopening || (!pass.planned && aim == Aim::Source);
        let landed = |Landing { label, at, .. }: &Landing| Landed {
            label: label.clone(),
            age: since_1970(now).saturating_sub(since_1970(at.unwrap_or(now))),
            released: state.released,
        };
        Some(Task {
            key: self.key(state),
            vhost: self.started.vhost.clone(),
            step,
            plan: state.plan.clone(),
            source,
            target,
            aim,
            trial: if state.begun { Trial::Again } else { Trial::First },
            clients: match () {
                _ if !pass.planned || pass.reopening => Clients::In,
                _ if pass.breached => Clients::WereLetIn,
                _ => Clients::KeptOut,
            },
            handling: if is_in_place { Handling::InPlace } else { Handling::Replace },
            contents: if state.disposable { Contents::Spoilt } else { Contents::Sound },
            landed: state.landing.as_ref().map(landed),
            confirmed: Confirmed::new(state.confirmed, state.position_known),
            possibly_repeated: state.possibly_repeated,
            removal: match (&state.fate, state.audit.unexplained) {
                (Some(Fate::Abandoned(_)), _) => Removal::WithoutProof,
                (_, 0) => Removal::WithProof,
                (_, missing) => Removal::Barred(missing),
            },
            staging: self.options.staging(),
            temporary_queue: temporary_queue_name(timestamp_ms, queue, state.slot),
            nodes: self.live_nodes(),
            manifest: state.manifest.clone(),
            expected: state.expected,
            expired_messages: pass.work.expired_messages.clone(),
            tolerance: self.options.tolerance.unwrap_or(0.0),
            memory_budget: pass.work.memory_budget,
            later_bindings: state.later_bindings.clone(),
        })
    }
}
