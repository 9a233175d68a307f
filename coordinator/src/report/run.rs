//! A run as text, and the list of runs.

use quorate_core::model::RunRules;
use quorate_proto::v1::{Phase, QueueProgress, QueueStatus, Run, RunCounts, RunStatus};

use super::checked::CheckedRun;
use super::page::{MAX_ROWS, Page};
use super::plan::findings;
use super::words::{count, counted, duration, known, size, time, word};

/// A run's summary, with the queues that need attention first.
pub fn run(run: &CheckedRun, queues: &[QueueProgress]) -> String {
    summary(run, queues, MAX_ROWS)
}

/// The record of a run, for a change ticket.
pub fn run_with_every_queue(run: &CheckedRun, queues: &[QueueProgress]) -> String {
    summary(run, queues, usize::MAX)
}

fn summary(run: &CheckedRun, queues: &[QueueProgress], max_rows: usize) -> String {
    let counts = run.counts;
    let mut page = Page::default();
    page.line(format!("Run {} of virtual host {}: {}", run.id, run.vhost, status(run)));
    if !queues.is_empty() {
        let mut queues: Vec<_> = queues.iter().collect();
        queues.sort_by_key(|queue| match queue.status() {
            QueueStatus::Failed => 0,
            QueueStatus::InProgress => 1,
            QueueStatus::Skipped => 2,
            _ => 3,
        });
        page.line("");
        let header = ["QUEUE", "STATUS", "MESSAGES", "MOVED", "FOUND", "BINDINGS", "REPLICAS", "SIZE", "NODE", "NOTE"];
        page.table(header, queues.into_iter().map(queue_row), max_rows);
    }
    page.line("");
    let mut field = |label: &str, text: &str| page.field(&format!("  {label:<11}"), text);
    if !run.has_stopped() {
        field("Now", &activity(run));
    }
    field("Queues", &queue_counts(&counts));
    field("Messages", &message_counts(&counts));
    field("Bytes", &size(counts.bytes));
    let outage = duration(run.outage);
    field("Outage", &if run.fenced { format!("{outage} so far: clients are still kept out") } else { outage });
    field("Verified", &run.verified.join(", "));
    if let Some((counts, outage)) = run.migration {
        let (queues, messages, outage) = (queue_counts(&counts), message_counts(&counts), duration(outage));
        field("Migration", &format!("queues: {queues}; messages: {messages}; outage: {outage}"));
    }
    for stage in &run.kept_stages {
        let (queue, messages) = (&stage.queue, known(stage.messages, count));
        field("Kept", &format!("the stage of {queue:?} (messages: {messages}), since {}", stage.reason));
    }
    if !run.kept_stages.is_empty() {
        let resume = Some(run.next_command.clone()).filter(|command| !command.is_empty());
        let resume = resume.unwrap_or_else(|| format!("quorate resume {}", run.id));
        field("Put back", &resume);
        field("Discard", &format!("{resume} --discard-stages"));
    }
    for snapshot in &run.snapshots {
        let fate = if snapshot.deleted { "deleted" } else { "kept" };
        field("Snapshot", &format!("{} of {}, {fate}", snapshot.id, snapshot.node));
    }
    for action in &run.actions {
        field("Action", &format!("{} UTC: {} by {}", known(action.at, time), action.verb, action.actor));
    }
    if let Some(at) = run.completed_at {
        field("Ended", &format!("{} UTC", time(at)));
    }
    field("Error", &run.error);
    field("Next", &run.next_command);
    findings(&mut page, "Warnings", &run.warnings);
    findings(&mut page, &refusal(run), &run.blockers);
    page.0
}

fn refusal(run: &Run) -> String {
    let access = if run.fenced { "Clients are still kept out" } else { "The virtual host is open" };
    let queues = match run.migrated_queues {
        0 => "None of the run's queues is a quorum queue".into(),
        some => format!("The run has made {}, and the others are as they were", counted(some, "quorum queue")),
    };
    format!("A check refused to let the run go on. {queues}. {access}.")
}

fn queue_counts(counts: &RunCounts) -> String {
    let done = format!("{} of {} done", count(counts.completed_queues), count(counts.queues));
    done + &also(counts.skipped_queues, "skipped") + &also(counts.failed_queues, "failed")
}

fn message_counts(counts: &RunCounts) -> String {
    let moved = format!("{} of {} moved", count(counts.confirmed_messages), count(counts.messages));
    moved + &also(counts.expired_messages, "expired") + &also(counts.possibly_repeated_messages, "possibly repeated")
}

fn also(number: impl Into<u64>, what: &str) -> String {
    match number.into() {
        0 => String::new(),
        number => format!(", {} {what}", count(number)),
    }
}

fn queue_row(queue: &QueueProgress) -> [String; 10] {
    let status = match queue.status() {
        QueueStatus::InProgress => word(queue.step().as_str_name(), "STEP_"),
        other => word(other.as_str_name(), "QUEUE_STATUS_"),
    };
    let remarks = [&*queue.error, if queue.rebuilt { "keeps its type" } else { "" }];
    let notes = remarks.into_iter().chain(queue.comparisons.iter().map(|comparison| &*comparison.note));
    let note = notes.filter(|note| !note.is_empty()).collect::<Vec<_>>().join("; ");
    let compared = |subject: &str| queue.comparisons.iter().find(|comparison| comparison.subject == subject);
    let found =
        compared("message counts").map_or("-".into(), |it| it.found.parse::<u64>().map_or(it.found.clone(), count));
    let [bindings, replicas] = ["bindings", "replicas"]
        .map(|subject| compared(subject).map_or("-".into(), |it| format!("{} of {}", it.found, it.expected)));
    let (messages, moved) = (count(queue.messages), count(queue.confirmed_messages));
    [
        queue.name.clone(),
        status,
        messages,
        moved,
        found,
        bindings,
        replicas,
        size(queue.bytes),
        queue.node.clone(),
        note,
    ]
}

fn status(run: &Run) -> String {
    match run.status() {
        RunStatus::InProgress if run.rolling_back => "rolling back".to_owned(),
        other => word(other.as_str_name(), "RUN_STATUS_").replace('_', " "),
    }
}

/// What an unfinished run is doing or waiting for.
pub fn activity(run: &Run) -> String {
    let doing = match run.phase() {
        Phase::Unspecified => "waiting for its turn",
        Phase::Preparing => "preparing",
        Phase::Fencing => "closing clients",
        Phase::Moving if run.rolling_back => "rolling queues back",
        Phase::Moving => "moving queues",
        Phase::Reopening => "reopening",
        Phase::Refilling => "refilling, with clients back in",
        Phase::Finished => "finished",
    };
    match run.waiting_for.as_str() {
        "" => doing.to_owned(),
        cause => format!("{doing}, waiting: {cause}"),
    }
}

pub fn runs(runs: &[CheckedRun]) -> String {
    let mut page = Page::default();
    let row = |run: &CheckedRun| {
        let counts = run.counts;
        [
            run.id.clone(),
            run.vhost.clone(),
            status(run),
            known(run.started_at, time),
            format!("{}/{}", count(counts.completed_queues), count(counts.queues)),
            count(counts.confirmed_messages),
            duration(run.outage),
        ]
    };
    if !runs.is_empty() {
        let header = ["ID", "VIRTUAL HOST", "STATUS", "STARTED (UTC)", "QUEUES", "MESSAGES", "OUTAGE"];
        page.table(header, runs.iter().map(row), usize::MAX);
    }
    page.line(counted(runs.len() as u64, "run"));
    page.0
}
