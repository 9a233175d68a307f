//! No message is lost, repeated or changed.

use super::case::{Case, Verdict, require};
use super::known;
use crate::cluster::{Event, Fate, Kind, Message, State};
use crate::trial::applications::{Sent, number};
use crate::trial::mishaps::Mishap;
use crate::trial::record::Record;
use crate::trial::scene::TICKER;

impl Case<'_> {
    fn events(&self, message: usize) -> impl Iterator<Item = &Event> {
        self.state.history.iter().filter(move |event| number(&event.message) == Some(message))
    }

    /// Those that applications have had, and those that wait for them.
    pub(super) fn copies(&self, message: usize) -> usize {
        let is_it = |other: &&Message| other.kind == Kind::Client && number(other) == Some(message);
        let waiting = self.queues().flat_map(|queue| queue.messages()).filter(is_it).count();
        waiting + self.events(message).filter(|event| event.fate == Fate::Consumed).count()
    }

    /// Whether the message would have gone this way with no run, or only the operator or RabbitMQ is to blame.
    fn excuses(&self, sent: &Sent, event: &Event) -> bool {
        // While the fence is down, or by a binding that no plan knew of, a message can come at any point of a swap.
        let came_unforeseen = self.record.has(Mishap::OperatorLiftsTheFence) || sent.queue == TICKER;
        match event.fate {
            Fate::Expired => true,
            Fate::Removed => true,
            Fate::RemovedBeforeAudit => !self.is_restorable(&event.queue),
            // RabbitMQ dead-letters with no confirm.
            Fate::Undeliverable => true,
            Fate::Crashed => event.queue != sent.queue,
            Fate::Unroutable => came_unforeseen || self.record.has_deleted(&event.queue),
            Fate::Unseen => came_unforeseen,
            Fate::Consumed | Fate::DeadLettered | Fate::Overflowed => false,
        }
    }

    /// Whether a run can tell that messages are missing from this queue once it has filled it.
    fn is_restorable(&self, name: &str) -> bool {
        let is_still = self.scene.queue(name).is_some_and(|queue| !queue.can_expire()) && !self.scene.is_fed(name);
        let blinding = [Mishap::OperatorLiftsTheFence, Mishap::OperatorBinds, Mishap::OperatorRescues];
        is_still
            && !self.scene.is_early()
            && !self.was_kept(name)
            && !self.record.any(|mishap| blinding.contains(&mishap))
    }

    /// The manual allows repeats after a broker's death only where the queue's depth cannot stand in for a count.
    fn may_repeat(&self, sent: &Sent) -> bool {
        let is_still =
            self.scene.queue(&sent.queue).is_some_and(|queue| !queue.can_expire() && queue.feeds().is_none());
        let has_clients = self.scene.is_early() || self.was_kept(&sent.queue);
        let depth_counts = is_still && !self.scene.is_fed(&sent.queue) && !has_clients;
        self.was_meddled_with() || (self.brokers_died() && !depth_counts) || known::repeats_by_hand(self)
    }
}

pub fn none_is_lost(case: &Case) -> Verdict {
    for (message, sent) in case.applications.sent.iter().enumerate() {
        let fates = || case.events(message).map(|event| format!("{:?} in {}", event.fate, event.queue));
        require!(
            case.copies(message) > 0 || case.events(message).any(|event| case.excuses(sent, event)),
            "message {message} of {} is lost: {:?}",
            sent.queue,
            fates().collect::<Vec<_>>()
        );
    }
    Ok(())
}

pub fn repeats_are_allowed(case: &Case) -> Verdict {
    let mut repeats = 0;
    for (message, sent) in case.applications.sent.iter().enumerate() {
        let copies = case.copies(message) as u64;
        require!(copies <= 1 || case.may_repeat(sent), "message {message} of {} is there {copies} times", sent.queue);
        repeats += copies.saturating_sub(1);
    }
    let run = case.stops.last().map(|stop| &stop.run);
    let counts = run.into_iter().flat_map(|run| [run.counts, run.migration.as_ref().and_then(|it| it.counts)]);
    let reported: u64 = counts.flatten().map(|counts| counts.possibly_repeated_messages).sum();
    let is_within = repeats <= reported || known::hides_repeats(case, repeats - reported);
    require!(is_within, "{repeats} messages are repeated, and at most {reported} are reported");
    Ok(())
}

/// Bodies and deadlines.
pub fn all_are_as_sent(case: &Case) -> Verdict {
    for Event { at, queue, message, fate } in &case.state.history {
        let sent =
            number(message).filter(|_| message.kind == Kind::Client).and_then(|it| case.applications.sent.get(it));
        let Some(sent) = sent else {
            let is_out = matches!(fate, Fate::Consumed | Fate::DeadLettered);
            require!(!is_out || known::lets_a_plug_out(case, message), "a {:?} came out of {queue}", message.kind);
            continue;
        };
        let is_whole = message.body.len() == sent.body_bytes && message.body[2..].iter().all(|&byte| byte == 0xa5);
        require!(is_whole, "a message of {queue} has another body");
        if *queue == sent.queue && matches!(fate, Fate::Consumed | Fate::DeadLettered | Fate::Expired) {
            require!(message.deadline == sent.deadline, "a message of {queue} has another deadline");
            require!(*fate == Fate::Consumed || sent.deadline <= Some(*at), "a message of {queue} expired early");
        }
    }
    Ok(())
}

pub fn tally(state: &State, record: &mut Record) {
    let mut consumed = Vec::new();
    for Event { message, fate, .. } in &state.history {
        let is_repeat = *fate == Fate::Consumed && consumed.contains(&number(message));
        consumed.extend((*fate == Fate::Consumed).then(|| number(message)));
        record.count("Messages", if is_repeat { "Repeated".into() } else { format!("{fate:?}") });
    }
}
