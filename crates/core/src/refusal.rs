//! Why a request to the coordinator is not met.

use quorate_proto::v1::{Finding, Plan, Severity};

/// Callers get them in a header, whose size they limit. A check gives every finding whole.
const MAX_BLOCKERS: usize = 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    /// The cause and the remedy.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    InvalidArgument,
    /// With the first few blockers, each after its virtual host.
    Blocked(Vec<(String, Finding)>),
    RunActive,
    RunNotFound,
    WrongRunState,
    NothingToUndo,
    VhostNotFound,
    BrokerLoginRefused,
    BrokerUnreachable,
    AgentsUnreachable,
    InventoryFailed,
    SnapshotsUnknown,
    JournalFailed,
}

impl Reason {
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { reason: self, message: message.to_string() }
    }
}

impl Refusal {
    pub fn blocked<'a>(plans: impl Iterator<Item = &'a Plan>) -> Self {
        let all = plans.flat_map(|plan| blockers(plan).map(|finding| (plan.vhost.clone(), finding.clone())));
        let first: Vec<_> = all.take(MAX_BLOCKERS).collect();
        let causes: Vec<_> = first.iter().map(|(vhost, finding)| format!("{} on {vhost:?}", finding.code)).collect();
        Reason::Blocked(first).because(format!("blocked by {}: `quorate check` shows the remedies", causes.join(", ")))
    }
}

pub fn blockers(plan: &Plan) -> impl Iterator<Item = &Finding> {
    plan.findings.iter().filter(|finding| finding.severity() == Severity::Blocker)
}
