//! Plans and runs in the plugin's JSON.

use quorate_proto::v1::{CheckStatus, Plan, PlannedQueue, QueueProgress, QueueStatus, Run, RunStatus, Totals, Verdict};
use serde_json::{Value, json};

use crate::report::{CheckedRun, time, word};

pub fn check(plan: &Plan, skip_unsuitable: bool) -> Value {
    // A cluster that could not be read has none, and its figures are null.
    let totals = plan.totals;
    let mirrored = |totals: Totals| totals.compatible + totals.unsuitable;
    let share =
        |totals: Totals| percent(totals.compatible, mirrored(totals)).unwrap_or(if plan.ready { 100 } else { 0 });
    let result = |queue: &PlannedQueue| {
        let issues = queue.reasons.iter().map(|why| json!({ "type": why.code.replace('-', "_"), "reason": why.text }));
        json!({ "name": queue.name, "vhost": plan.vhost, "compatible": false, "issues": issues.collect::<Value>() })
    };
    // The plugin knows no third status. A check that was not made passes only if the run does not need it.
    let passed = |status| status == CheckStatus::Passed || (status == CheckStatus::Unchecked && plan.ready);
    let checks = plan.checks.iter().map(|check| {
        let status = if passed(check.status()) { "passed" } else { "failed" };
        json!({ "check_type": check.name, "status": status, "message": check.message })
    });
    json!({
        "vhost": plan.vhost,
        "overall_ready": plan.ready,
        "skip_unsuitable_queues": skip_unsuitable,
        "queue_checks": {
            "summary": {
                "total_queues": totals.map(mirrored),
                "compatible_queues": totals.map(|totals| totals.compatible),
                "unsuitable_queues": totals.map(|totals| totals.unsuitable),
                "compatibility_percentage": totals.map(share),
            },
            "results": plan.queues.iter().filter(|queue| queue.verdict() == Verdict::Unsuitable).map(result).collect::<Value>(),
        },
        "system_checks": {
            "all_passed": plan.checks.iter().all(|check| passed(check.status())),
            "checks": checks.collect::<Value>(),
        },
    })
}

pub fn migration(run: &CheckedRun) -> Value {
    let (counts, options) = (run.counts, run.options.as_ref());
    let progress = match run.status() {
        RunStatus::Completed | RunStatus::RollbackCompleted => 100,
        _ => percent(counts.completed_queues, counts.queues).unwrap_or(0),
    };
    let snapshots = run.snapshots.iter().filter(|snapshot| !snapshot.deleted);
    json!({
        "id": run.id,
        "display_id": run.started_at.map_or_else(|| run.vhost.clone(), |at| format!("{} ({})", run.vhost, time(at))),
        "vhost": run.vhost,
        "started_at": run.started_at.map(time),
        "completed_at": run.completed_at.map(time),
        "total_queues": counts.queues,
        "completed_queues": counts.completed_queues,
        "skipped_queues": counts.skipped_queues,
        "progress_percentage": progress,
        "status": word(run.status().as_str_name(), "RUN_STATUS_"),
        "skip_unsuitable_queues": options.is_some_and(|options| options.skip_unsuitable),
        "tolerance": options.and_then(|options| options.tolerance),
        "error": unless_empty(&run.error),
        "snapshots": snapshots.map(|kept| json!({ "node": kept.node, "snapshot_id": kept.id })).collect::<Value>(),
    })
}

pub fn queue(run: &Run, queue: &QueueProgress) -> Value {
    let progress = match queue.status() {
        QueueStatus::Completed => 100,
        _ => percent(queue.confirmed_messages, queue.messages).unwrap_or(0),
    };
    json!({
        "resource": { "name": queue.name, "vhost": run.vhost },
        "status": word(queue.status().as_str_name(), "QUEUE_STATUS_"),
        "started_at": queue.started_at.map(time),
        "completed_at": queue.completed_at.map(time),
        "total_messages": queue.messages,
        "migrated_messages": queue.confirmed_messages,
        "progress_percentage": progress,
        "error": unless_empty(&queue.error),
    })
}

fn percent<N: Into<u64>>(part: N, whole: N) -> Option<u64> {
    part.into().saturating_mul(100).checked_div(whole.into()).map(|percent| percent.min(100))
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
