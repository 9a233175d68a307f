//! Faults as they travel between Quorate's own processes.

use std::error::Error;

use quorate_core::Fault;
use tonic::{Code, Status};

use super::client::explain;

pub fn status(fault: Fault) -> Status {
    let code = match fault {
        Fault::Unavailable(_) | Fault::Silent(_) => Code::Unavailable,
        Fault::Refused(_) | Fault::Stale(_) | Fault::Lost(_) => Code::FailedPrecondition,
        Fault::Unfenced => Code::Aborted,
        Fault::ShutOut => Code::AlreadyExists,
        Fault::Login(_) => Code::Unauthenticated,
        Fault::NotFound(_) => Code::NotFound,
        Fault::Disk(_) => Code::ResourceExhausted,
        Fault::NotLeased => Code::PermissionDenied,
    };
    Status::new(code, fault.to_string())
}

/// Whatever the caller does not act on is worth another try.
pub fn fault(status: Status) -> Fault {
    let cause = explain(&status);
    match status.code() {
        _ if status.source().is_some() => Fault::Silent(cause),
        Code::FailedPrecondition => Fault::Refused(cause),
        Code::Aborted => Fault::Unfenced,
        Code::AlreadyExists => Fault::ShutOut,
        Code::NotFound => Fault::NotFound(cause),
        Code::ResourceExhausted => Fault::Disk(cause),
        _ => Fault::Unavailable(cause),
    }
}
