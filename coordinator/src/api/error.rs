//! Errors as callers get them: a gRPC status with a stable reason.

use std::collections::HashMap;

use quorate_core::{Reason, Refusal};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "quorate";

pub fn status(Refusal { reason, message }: Refusal) -> Status {
    let (code, name) = match reason {
        Reason::InvalidArgument => (Code::InvalidArgument, "INVALID_ARGUMENT"),
        Reason::Blocked(_) => (Code::FailedPrecondition, "BLOCKED"),
        Reason::RunActive => (Code::Aborted, "RUN_ACTIVE"),
        Reason::RunNotFound => (Code::NotFound, "RUN_NOT_FOUND"),
        Reason::WrongRunState => (Code::FailedPrecondition, "WRONG_RUN_STATE"),
        Reason::NothingToUndo => (Code::FailedPrecondition, "NOTHING_TO_UNDO"),
        Reason::VhostNotFound => (Code::NotFound, "VHOST_NOT_FOUND"),
        Reason::BrokerLoginRefused => (Code::Unauthenticated, "BROKER_LOGIN_REFUSED"),
        Reason::BrokerUnreachable => (Code::Unavailable, "BROKER_UNREACHABLE"),
        Reason::AgentsUnreachable => (Code::Unavailable, "AGENTS_UNREACHABLE"),
        Reason::InventoryFailed => (Code::Unavailable, "INVENTORY_FAILED"),
        Reason::SnapshotsUnknown => (Code::Unavailable, "SNAPSHOTS_UNKNOWN"),
        Reason::JournalFailed => (Code::Unavailable, "JOURNAL_FAILED"),
    };
    let mut details = ErrorDetails::with_error_info(name, DOMAIN, HashMap::new());
    if let Reason::Blocked(blockers) = reason {
        for (vhost, finding) in blockers {
            details.add_precondition_failure_violation(finding.code, vhost, finding.summary);
        }
    }
    Status::with_error_details(code, message, details)
}
