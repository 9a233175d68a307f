//! Where Quorate is known to fall short of a guarantee. The judge asks here last, lets these pass, and counts them. None
//! of them excuses a loss.

use super::case::Case;
use crate::cluster::Message;
use crate::trial::mishaps::Mishap;
use crate::trial::scene::Fixture;

impl Case<'_> {
    fn tolerates(&self, shortfall: &'static str, applies: bool) -> bool {
        self.shortfalls.borrow_mut().extend(applies.then_some(shortfall));
        applies
    }

    /// After work by hand on several agents a coordinator takes one agent's journal, which lacks the others' work.
    fn has_stale_journal(&self) -> bool {
        self.record.agents_used_by_hand.len() > 1
    }

    /// It matters most if the coordinator then has to go on from that journal.
    fn has_lost_track(&self) -> bool {
        self.has_stale_journal() && (self.record.was_cut_short_by_hand || self.has_kept_by_hand())
    }

    fn has_kept_by_hand(&self) -> bool {
        self.record.has(Mishap::OperatorRescues) && self.scene.queues.iter().any(|queue| self.was_kept(&queue.name))
    }
}

/// A drain that has lost its ledger or its source cannot always tell a message that expired from one that it took, and
/// what a failover brings back once a drain has ended can be dead-lettered unseen. Nor does it know what a client took
/// while the fence was lifted.
pub fn hides_repeats(case: &Case, unreported: u64) -> bool {
    let lost_count = case.brokers_died() || case.scene.queues.iter().any(|queue| case.record.has_deleted(&queue.name));
    case.tolerates("repeats that expiry hid", lost_count && unreported <= case.state.expired_in_drains)
        || case.tolerates("repeats that a lifted fence hid", case.record.has(Mishap::OperatorLiftsTheFence))
        || has_stale_figures(case)
}

/// A classic queue that fails over just after its release has its plug back. A client that is let in during a refill,
/// by a lifted fence or a forced reopening, finds the plug at the head. A dead letter that comes by a binding
/// of a moment ago can get in ahead of it.
pub fn lets_a_plug_out(case: &Case, plug: &Message) -> bool {
    let were_let_in = case.record.has(Mishap::OperatorLiftsTheFence) || case.has_kept_by_hand();
    let came_back = plug.redelivered && case.brokers_died();
    let was_overtaken = case.record.has(Mishap::OperatorBinds);
    case.tolerates("a plug that reached a client", came_back || were_let_in || was_overtaken || case.has_lost_track())
}

/// A queue with a TTL of its own is filled only in the release, when its feeders are released too. Their dead letters can
/// then come before its backlog, and get the marks that were meant for that. So can those of a later binding, or of
/// messages that a failover brought back.
pub fn marks_the_wrong_messages(case: &Case, queue: &Fixture) -> bool {
    let is_overtaken =
        queue.settings.message_ttl_ms.is_some() || case.record.has(Mishap::OperatorBinds) || case.brokers_died();
    case.tolerates("marks that dead letters took", is_overtaken && case.scene.is_fed(&queue.name))
}

pub fn has_stale_figures(case: &Case) -> bool {
    case.tolerates("stale figures after work by hand", case.has_stale_journal())
}

pub fn repeats_by_hand(case: &Case) -> bool {
    case.tolerates("repeats after work by hand", case.has_lost_track())
}

/// A coordinator does not know of the temporary queues that work by hand has left when it was cut short.
pub fn leaves_a_stage(case: &Case) -> bool {
    case.tolerates("a stage left after work by hand", case.record.was_cut_short_by_hand || case.has_lost_track())
}
