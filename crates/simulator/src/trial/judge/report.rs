//! What a run reports is so.

use quorate_proto::v1::{QueueStatus, RunStatus};

use super::case::{Case, Stop, Verdict, require};
use super::known;
use crate::trial::scene::VHOST;

pub fn is_true(case: &Case) -> Verdict {
    let Some(Stop { run, queues }) = case.stops.last() else { return Ok(()) };
    let status = run.status();
    let has_succeeded = matches!(status, RunStatus::Completed | RunStatus::RollbackCompleted);
    require!(
        has_succeeded || !case.record.mishaps.is_empty(),
        "nothing went wrong, and it is {status:?}: {}",
        run.error
    );
    // Its queues have not been audited yet.
    if status == RunStatus::RollbackPending {
        return Ok(());
    }
    require!(!run.fenced, "it is {status:?}, and reports the fence as up");
    let is_undone = |name: &str| case.record.has_deleted(name) || case.record.has_discarded;
    for fixture in case.scene.queues.iter().filter(|fixture| !is_undone(&fixture.name)) {
        let (name, queue) = (&fixture.name, case.state.queue(VHOST, &fixture.name));
        let reported = queues.iter().find(|reported| reported.name == *name);
        let reported = reported.filter(|reported| reported.status() == QueueStatus::Completed);
        if reported.is_none() && !has_succeeded {
            continue;
        }
        let is_quorum = fixture.settings.quorum || (fixture.migrates() && !run.rolling_back);
        let found = queue.map(|queue| queue.settings.queue_type());
        require!(queue.is_some_and(|it| it.settings.quorum == is_quorum), "{name} is reported done, and is {found:?}");

        let Some((reported, queue)) = reported.zip(queue).filter(|_| !case.was_disturbed(name)) else { continue };
        let (claimed, most) =
            (reported.confirmed_messages, reported.confirmed_messages + reported.possibly_repeated_messages);
        // A later pass may have rebuilt it, as the feeder of another.
        let is_of_this_pass = case.stops.len() == 1 || fixture.feeds().is_none();
        require!(
            (claimed..=most).contains(&queue.refilled) || !is_of_this_pass || known::has_stale_figures(case),
            "{claimed} messages are reported as moved into {name}, and {} were",
            queue.refilled
        );
    }
    Ok(())
}
