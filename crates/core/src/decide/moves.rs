//! Which queue takes a step when, and which is left alone or put back.

use std::time::Duration;

use pbjson_types::Timestamp;
use quorate_proto::v1::Step;

use crate::journal::{MoveState, RunState};
use crate::model::memory_cost;
use crate::planner;

/// Each node's capacity. A small queue takes one share: its cost is round trips, which overlap well.
pub const SHARES: u32 = 16;
/// Four large queues at a time keep the broker busy.
const LARGE_SHARES: u32 = 4;
const LARGE_BYTES: u64 = 2 << 20;

/// The parts of a pass in which queues take steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stretch {
    BeforeFence,
    Fenced,
    Reopened,
}

impl Stretch {
    /// The move's next step, if it belongs here.
    pub fn next(self, state: &MoveState) -> Option<Step> {
        let refused = state.refused.is_some();
        state.next.filter(|&step| match self {
            Stretch::BeforeFence => state.plan.drain_early && (step == Step::Drain || refused),
            // A stage stays until its queue has been audited and the fence is down.
            Stretch::Fenced => step < Step::Release || (step == Step::Release && (!state.plan.refill_late || refused)),
            Stretch::Reopened => true,
        })
    }

    /// How much of its node's capacity the move takes here.
    pub fn shares(self, state @ MoveState { plan, .. }: &MoveState) -> u32 {
        match self {
            _ if state.has_settled() || memory_cost(plan.messages, plan.bytes) < LARGE_BYTES => 1,
            Stretch::Fenced => LARGE_SHARES,
            // Clients are running, and come first.
            Stretch::BeforeFence | Stretch::Reopened => SHARES,
        }
    }
}

/// What has started goes on. Anything else is skipped if the run is ending or its outage would grow too long.
pub fn reason_to_skip(state: &RunState, queues: &[String], stretch: Stretch, now: Timestamp) -> Option<&'static str> {
    let pass = state.passes.last()?;
    let moves: Vec<_> = queues.iter().filter_map(|queue| pass.get(queue)).collect();
    let overruns = |limit: pbjson_types::Duration| {
        // The moves under way share the brokers with these.
        let under_way = pass.moves.iter().filter(|state| !state.is_whole());
        let plans = under_way.chain(moves.iter().copied()).map(|state| &state.plan);
        pass.outage(now) + planner::estimate(plans, state.options.staging()) > limit.try_into().unwrap_or(Duration::MAX)
    };
    let limit = state.options.max_outage.filter(|_| stretch == Stretch::Fenced);
    match () {
        _ if moves.iter().any(|state| state.started_at.is_some()) => None,
        _ if state.halted.is_some() => Some("the run was halted"),
        _ if state.is_winding_down() || pass.reopening => Some("the run was interrupted"),
        _ => limit.is_some_and(overruns).then_some("it would not have finished within --max-outage"),
    }
}

/// Why a move that has started should put its queue back rather than go on.
pub fn reason_to_give_up(state: &RunState, queue: &str) -> Option<String> {
    let pass = state.passes.last()?;
    let moving = pass.get(queue).filter(|moving| moving.can_be_refused())?;
    let halted = state.halted.as_ref().map(|halted| halted.reason.clone());
    match moving.next? {
        // Clients are back, and all that is left to do is to put the stage into its queue.
        _ if pass.reopening && pass.planned => None,
        _ if pass.direction != state.direction() => Some("the run is being rolled back".into()),
        _ if pass.reopening && !pass.planned => halted.or(Some("the run was interrupted".into())),
        // An interrupt lets a drain finish, but not fail again and again.
        Step::Drain => halted.or((state.interrupted && moving.begun).then(|| "the run was interrupted".into())),
        Step::Swap => halted.filter(|_| pass.breached),
        _ => None,
    }
}
