//! Consumers get each queue's messages in the order in which they were sent, and know which they have had before.

use quorate_proto::v1::RunStatus;

use super::case::{Case, Verdict, require};
use super::known;
use crate::cluster::Fate;
use crate::trial::applications::number;
use crate::trial::mishaps::Mishap;
use crate::trial::scene::Fixture;

impl Case<'_> {
    /// A stage that is put back once clients are in comes behind what is there.
    fn was_put_back_late(&self, queue: &Fixture) -> bool {
        let was_abandoned = self.stops.iter().any(|stop| !matches!(stop.run.status(), RunStatus::Completed));
        self.was_kept(&queue.name) || (self.scene.is_early() && (was_abandoned || queue.has_consumer))
    }
}

pub fn is_kept(case: &Case) -> Verdict {
    for queue in case.scene.queues.iter().filter(|it| !case.was_disturbed(&it.name) && !case.was_put_back_late(it)) {
        let consumed = case.state.history.iter().filter(|it| it.fate == Fate::Consumed && it.queue == queue.name);
        let mut firsts = Vec::new();
        for message in consumed.filter_map(|event| number(&event.message)) {
            let sent = &case.applications.sent[message];
            // Dead letters have no place in the order, and new messages overtake a backlog that is released late.
            let has_place = sent.queue == queue.name && (sent.in_backlog || !case.scene.is_early());
            if has_place && !sent.delivered_by_quorum && !firsts.contains(&message) {
                firsts.push(message);
            }
        }
        require!(firsts.is_sorted(), "the messages of {} came in the order {firsts:?}", queue.name);
    }
    Ok(())
}

/// The manual promises the mark only within the memory budget, and only while clients are kept out, which a forced
/// reopening does not wait for.
pub fn redeliveries_are_marked(case: &Case) -> Verdict {
    for (name, message) in &case.applications.unmarked {
        let is_promised = |queue: &Fixture| {
            let had_clients = case.was_put_back_late(queue) || case.record.has(Mishap::OperatorRescues);
            let is_large = |it: &Fixture| it.large_bytes > 0 && (it.name == queue.name || it.feeds().is_some());
            !case.scene.queues.iter().any(is_large) && !had_clients && !known::marks_the_wrong_messages(case, queue)
        };
        // The marks go by position, which a repeat shifts.
        let is_shifted = (0..=*message).any(|earlier| case.copies(earlier) > 1);
        require!(
            is_shifted || case.was_disturbed(name) || !case.scene.queue(name).is_some_and(is_promised),
            "message {message} of {name} came again with no mark"
        );
    }
    Ok(())
}
