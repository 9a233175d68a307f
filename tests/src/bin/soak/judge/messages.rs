//! Loss, repeats and order, and whether the reported counts agree with them.

use std::collections::HashSet;

use quorate_proto::v1::{Phase, QueueStatus};
use quorate_tests::{Backlog, Damage, Message};

use super::Judge;
use super::contents::{Contents, comparable, is_expiring, is_live};
use crate::clients::{Publish, Traffic};
use crate::operator::Deed;
use crate::scene::{FEEDER_MESSAGES, queue_name};
use crate::trial::{Direction, Queues};

/// What went into one queue and what came out of it, dead letters aside.
struct Ledger<'a> {
    queue: &'a str,
    backlog: Vec<Message>,
    published: Vec<&'a Publish>,
    /// The backlog, and then every publish, confirmed or not.
    sent: Vec<Message>,
    /// Absent for a queue that had no consumer.
    consumed: Option<Vec<Message>>,
    found: Vec<Message>,
}

impl Ledger<'_> {
    fn received(&self) -> Vec<Message> {
        self.consumed.iter().flatten().chain(&self.found).cloned().collect()
    }
}

impl Judge<'_> {
    pub(super) fn messages(&self, contents: &Contents, traffic: &Traffic) -> Vec<String> {
        let mut problems = self.dead_letters(contents);
        for backlog in &self.scene.backlogs.queues {
            let ledger = self.ledger(backlog, contents, traffic);
            let dead_letters = contents.of(ledger.queue).len() - ledger.found.len();
            let found = [
                self.lost_backlog(&ledger),
                self.lost_publishes(&ledger),
                self.repeats(&ledger, traffic),
                self.order(&ledger),
                self.reported_count(&ledger, dead_letters),
            ];
            problems.extend(found.into_iter().flatten().map(|problem| format!("{}: {problem}", ledger.queue)));
        }
        problems
    }

    /// How many messages the queues held, and how many of those were repeats.
    pub(super) fn count(&self, contents: &Contents, traffic: &Traffic) -> (usize, usize) {
        let ledgers = self.scene.backlogs.queues.iter().map(|backlog| self.ledger(backlog, contents, traffic));
        ledgers.fold((0, 0), |(read, repeated), Ledger { sent, found, .. }| {
            (read + found.len(), repeated + Damage::between(&sent, &found).duplicated)
        })
    }

    fn ledger<'a>(&self, backlog: &'a Backlog, contents: &Contents, traffic: &'a Traffic) -> Ledger<'a> {
        let queue = backlog.queue.as_str();
        let sift = |messages: &[Message]| -> Vec<_> {
            messages.iter().filter(|message| !is_expiring(message)).map(comparable).collect()
        };
        let published: Vec<_> = traffic.published.iter().filter(|it| it.message.routing_key == queue).collect();
        let backlog = sift(&backlog.messages);
        let sent = backlog.iter().cloned().chain(published.iter().map(|it| comparable(&it.message))).collect();
        let consumed = self.trial.consumed.filter(|&index| queue_name(index) == queue).map(|_| sift(&traffic.consumed));
        Ledger { queue, backlog, published, sent, consumed, found: sift(contents.of(queue)) }
    }

    fn emptied(&self, queue: &str) -> Option<&Deed> {
        self.deed(|deed| deed.purged(queue) || deed.deleted(queue))
    }

    fn lost_backlog(&self, ledger: &Ledger) -> Option<String> {
        let lost = Damage::between(&ledger.backlog, &ledger.received()).lost;
        (lost > 0 && self.emptied(ledger.queue).is_none())
            .then(|| format!("{lost} of the {} messages of its backlog are lost or altered", ledger.backlog.len()))
    }

    fn lost_publishes(&self, ledger: &Ledger) -> Option<String> {
        let received: HashSet<_> = ledger.received().into_iter().map(|message| message.body).collect();
        let lost = ledger.published.iter().filter(|it| self.is_owed(it) && !received.contains(&it.message.body));
        let lost: Vec<_> = lost.collect();
        let (first, returned) = (lost.first()?, lost.iter().filter(|publish| publish.returned).count());
        let first = format!("{:?} by node {}", String::from_utf8_lossy(&first.message.body), first.node);
        Some(format!("{} confirmed publishes are lost, from {first}; {returned} of them found no queue", lost.len()))
    }

    /// Whether the message was confirmed, and neither the operator nor RabbitMQ itself could have lost it.
    fn is_owed(&self, publish: &Publish) -> bool {
        let (queue, time) = (publish.message.routing_key.as_str(), &publish.time);
        let by_operator = self.deed(|deed| {
            let unfenced = time.end >= deed.time.start && self.history.stopped_at.is_none_or(|end| time.start <= end);
            deed.deleted(queue)
                || (deed.purged(queue) && time.start <= deed.time.end)
                || (deed.lifted_fence() && unfenced)
        });
        // While nodes come and go, a broker confirms what it has no route for, what it sends to a classic queue whose
        // process has died, and what the losing side of a partition takes.
        let by_broker = self.history.outage.as_ref().is_some_and(|outage| {
            let only_quorum_queues = self.trial.direction == Direction::Migration
                && outage.phase >= Phase::Moving
                && self.history.failed.is_none();
            let overlaps = time.end >= outage.time.start && time.start <= outage.time.end;
            overlaps && (publish.returned || !only_quorum_queues || outage.losers.contains(&publish.node))
        });
        publish.confirmed && by_operator.is_none() && !by_broker
    }

    fn repeats(&self, ledger: &Ledger, traffic: &Traffic) -> Option<String> {
        let reported = self.report.possibly_repeated(ledger.queue);
        let repeated = Damage::between(&ledger.sent, &ledger.found).duplicated;
        if repeated > reported {
            return Some(format!("it holds {repeated} repeated or altered messages, and {reported} are reported"));
        }
        // A broker that dies forgets any number of acknowledgements.
        ledger.consumed.as_ref().filter(|_| self.history.outage.is_none())?;
        let (repeated, unsettled) = (Damage::between(&ledger.sent, &ledger.received()).duplicated, traffic.unsettled);
        (repeated > reported + unsettled).then(|| {
            format!("{repeated} messages came again, where {reported} are reported and its consumer held {unsettled}")
        })
    }

    fn order(&self, ledger: &Ledger) -> Option<String> {
        // A quorum queue puts back what consumers held in the order in which it hears of their end.
        let has_consumer = ledger.consumed.is_some();
        if has_consumer || self.report.possibly_repeated(ledger.queue) > 0 || self.deed(Deed::lifted_fence).is_some() {
            return None;
        }
        // A publish with no confirm may land after its successors. New messages may overtake on reopening early.
        let ordered = ledger.published.iter().filter(|publish| self.is_owed(publish) && !self.trial.early);
        let ordered: HashSet<_> = ordered.map(|publish| &publish.message.body).collect();
        let found = ledger.found.iter().filter(|message| !is_live(message) || ordered.contains(&message.body));
        let late = Damage::between(&ledger.sent, &found.cloned().collect::<Vec<_>>()).out_of_order;
        (late > 0).then(|| format!("{late} messages are out of order"))
    }

    /// A completed queue was given at least the backlog that it holds, and at most all that can be accounted for.
    fn reported_count(&self, ledger: &Ledger, dead_letters: usize) -> Option<String> {
        let progress = self.report.queue(ledger.queue).filter(|queue| queue.status() == QueueStatus::Completed)?;
        let least = ledger.backlog.len() - Damage::between(&ledger.backlog, &ledger.found).lost;
        // Some of the backlog in an emptied queue shows that the run was still at work on it afterwards. Once clients
        // are back in, it cannot tell a purge from a consumer.
        let unseen = |deed: &Deed| self.trial.early || (least == 0 && !deed.preceded_release());
        if self.emptied(ledger.queue).is_some_and(unseen) {
            return None;
        }
        let backlog_received = ledger.received().iter().filter(|message| !is_live(message)).count();
        let dead_letters = match (&ledger.consumed, &self.history.outage, self.scene.feeder) {
            (None, None, _) | (.., None) => dead_letters,
            _ => FEEDER_MESSAGES.max(dead_letters),
        };
        let live_repeats = Damage::between(&ledger.sent, &ledger.found).duplicated;
        let most = backlog_received + ledger.published.len() + live_repeats + dead_letters;
        let reported = progress.confirmed_messages as usize;
        (!(least..=most).contains(&reported))
            .then(|| format!("{reported} messages are reported as moved, and the broker shows {least} to {most}"))
    }

    /// Each message of a feeder that moves is still in it, or in the queue that it feeds.
    fn dead_letters(&self, contents: &Contents) -> Vec<String> {
        // RabbitMQ dead-letters with no confirm, so a broker's death can lose or repeat one.
        let judged = self.trial.queues == Queues::WithFeeder && self.history.outage.is_none();
        let Some(feeder) = self.scene.feeder.filter(|_| judged) else { return Vec::new() };
        let fed = queue_name(self.trial.largest);
        let found: Vec<_> = contents.of(feeder).iter().chain(contents.of(&fed)).filter(|it| is_expiring(it)).collect();
        let distinct = found.iter().map(|message| &message.body).collect::<HashSet<_>>().len();
        let (lost, repeated) = (FEEDER_MESSAGES.saturating_sub(distinct), found.len() - distinct);
        let reported = self.report.possibly_repeated(feeder) + self.report.possibly_repeated(&fed);
        let mut problems = Vec::new();
        if lost > 0 && self.emptied(&fed).is_none() {
            problems.push(format!("{lost} messages are lost between {feeder} and {fed}"));
        }
        if repeated > reported {
            problems.push(format!("{repeated} messages of {feeder} are repeated, and {reported} are reported"));
        }
        problems
    }
}
