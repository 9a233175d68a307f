//! Errors as callers get them: a gRPC status with a stable reason.

use std::collections::HashMap;

use quorate_engine::store::StoreError;
use quorate_proto::v1::{Finding, Plan, Severity};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const DOMAIN: &str = "quorate";
/// Details travel in a header, whose size clients limit. `Check` gives every finding whole.
const MAX_VIOLATIONS: usize = 10;

pub fn error(code: Code, reason: &str, message: impl Into<String>) -> Status {
    Status::with_error_details(code, message, ErrorDetails::with_error_info(reason, DOMAIN, HashMap::new()))
}

pub fn invalid(message: impl Into<String>) -> Status {
    error(Code::InvalidArgument, "INVALID_ARGUMENT", message)
}

pub fn run_active(message: impl Into<String>) -> Status {
    error(Code::Aborted, "RUN_ACTIVE", message)
}

pub fn journal_failed(cause: StoreError) -> Status {
    error(Code::Unavailable, "JOURNAL_FAILED", cause.to_string())
}

pub fn blockers(plan: &Plan) -> impl Iterator<Item = &Finding> {
    plan.findings.iter().filter(|finding| finding.severity() == Severity::Blocker)
}

pub fn blocked<'a>(plans: impl Iterator<Item = &'a Plan>) -> Status {
    let mut details = ErrorDetails::with_error_info("BLOCKED", DOMAIN, HashMap::new());
    let mut causes = Vec::new();
    for (plan, finding) in plans.flat_map(|plan| blockers(plan).map(move |f| (plan, f))).take(MAX_VIOLATIONS) {
        details.add_precondition_failure_violation(&finding.code, &plan.vhost, &finding.summary);
        causes.push(format!("{} on {:?}", finding.code, plan.vhost));
    }
    let message = format!("blocked by {}: `quorate check` shows the remedies", causes.join(", "));
    Status::with_error_details(Code::FailedPrecondition, message, details)
}
