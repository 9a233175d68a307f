//! Where Quorate is known to fall short of a guarantee. The judge lets these pass, and none of them excuses a loss.

use super::case::Case;
use crate::cluster::Message;
use crate::trial::mishaps::Mishap;
use crate::trial::scene::Fixture;

/// How many repeats may go unreported after a broker's death. A drain that goes by the queue's depth takes a message
/// that expired unread for one that was acknowledged, unless it has staged one with a TTL. And what a failover brings
/// back after a drain has ended can be dead-lettered before anything looks at the queue again.
pub fn unreported_repeats(case: &Case) -> u64 {
    if case.brokers_died() { case.state.expired_unannounced + case.state.returned_to_expire } else { 0 }
}

/// A classic queue that fails over just after its release has its plug back, and a client that is let in during a
/// refill, by a lifted fence or a forced reopening, finds the plug at the head.
pub fn lets_a_plug_out(case: &Case, plug: &Message) -> bool {
    let were_let_in = case.record.has(Mishap::OperatorLiftsTheFence) || has_kept_by_hand(case);
    (plug.redelivered && case.brokers_died()) || were_let_in || has_lost_track(case)
}

/// A queue with a TTL of its own is filled only in the release, when its feeders are released too. Their dead letters can
/// then come before its backlog, and get the marks that were meant for that. So can those that a later binding causes.
pub fn marks_the_wrong_messages(case: &Case, queue: &Fixture) -> bool {
    let is_overtaken = queue.settings.message_ttl_ms.is_some() || case.record.has(Mishap::OperatorBinds);
    is_overtaken && case.scene.is_fed(&queue.name)
}

/// After work by hand on several agents a coordinator takes one agent's journal, whose figures lack the others' work.
pub fn has_stale_figures(case: &Case) -> bool {
    case.record.agents_used_by_hand.len() > 1
}

/// If one of those commands was cut short too, or a stage was kept, the coordinator goes on from that journal without
/// knowing what the other agents have done. Messages may be repeated.
pub fn has_lost_track(case: &Case) -> bool {
    has_stale_figures(case) && (case.record.was_cut_short_by_hand || has_kept_by_hand(case))
}

/// A coordinator does not remove the temporary queues of moves that a reopening by hand ended before it was cut short.
pub fn leaves_a_stage(case: &Case) -> bool {
    has_lost_track(case) || (case.record.was_cut_short_by_hand && !case.record.was_reopened_by_hand)
}

fn has_kept_by_hand(case: &Case) -> bool {
    case.record.has(Mishap::OperatorRescues) && case.scene.queues.iter().any(|queue| case.was_kept(&queue.name))
}
