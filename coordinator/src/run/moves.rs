//! Which queue takes which step when.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::future::join_all;
use quorate_core::journal::MoveState;
use quorate_core::model::{Backlog, queue_event};
use quorate_core::planner;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{FindBacklogsRequest, Step};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::driver::Driver;

/// Each node's capacity. A small queue takes one share: its cost is round trips, which overlap well.
const SHARES: u32 = 16;
/// Two large ones keep the broker busy. Two more do so while those wait to be declared behind a flush of Raft's log.
const LARGE_SHARES: u32 = 4;
const LARGE_BYTES: u64 = 2 << 20;
const BACKLOGS_TIMEOUT: Duration = Duration::from_secs(120);

/// The parts of a pass in which queues take steps.
#[derive(Clone, Copy, PartialEq)]
pub enum Stretch {
    BeforeFence,
    Fenced,
    Reopened,
}

impl Stretch {
    /// The move's next step, if it belongs here.
    fn next(self, state: &MoveState) -> Option<Step> {
        let refused = state.refused.is_some();
        state.next.filter(|&step| match self {
            Stretch::BeforeFence => state.plan.drain_early && (step == Step::Drain || refused),
            // A stage stays until its queue has been audited and the fence is down.
            Stretch::Fenced => step < Step::Release || (step == Step::Release && (!state.plan.refill_late || refused)),
            Stretch::Reopened => true,
        })
    }
}

struct Schedule<'a> {
    driver: &'a Driver<'a>,
    stretch: Stretch,
    capacity: HashMap<String, Semaphore>,
}

impl Driver<'_> {
    pub async fn move_queues(&self, stretch: Stretch) {
        let (mut alone, mut groups) = (Vec::new(), BTreeMap::<u32, Vec<String>>::new());
        let mut capacity = HashMap::new();
        self.pass(|pass| {
            for MoveState { plan, .. } in pass.moves.iter().filter(|state| stretch.next(state).is_some()) {
                capacity.entry(plan.source_node.clone()).or_insert_with(|| Semaphore::new(SHARES as usize));
                match plan.group {
                    0 => alone.push(plan.queue.clone()),
                    group => groups.entry(group).or_default().push(plan.queue.clone()),
                }
            }
        });
        let schedule = Schedule { driver: self, stretch, capacity };
        let groups = join_all(groups.values().map(|group| schedule.move_group(group)));
        tokio::join!(groups, join_all(alone.iter().map(|queue| schedule.move_alone(queue))));
    }
}

impl Schedule<'_> {
    fn next(&self, queue: &str) -> Option<Step> {
        self.driver.pass(|pass| self.stretch.next(pass.get(queue)?))
    }

    async fn turn(&self, queue: &str) -> Option<SemaphorePermit<'_>> {
        let (node, shares) =
            self.driver.pass(|pass| pass.get(queue).map(|s| (s.plan.source_node.clone(), self.shares(s))))?;
        self.capacity.get(&node)?.acquire_many(shares).await.ok()
    }

    fn shares(&self, state @ MoveState { plan, .. }: &MoveState) -> u32 {
        match self.stretch {
            _ if state.has_settled() || quorate_core::model::memory_cost(plan.messages, plan.bytes) < LARGE_BYTES => 1,
            Stretch::Fenced => LARGE_SHARES,
            // Clients are running, and come first.
            Stretch::BeforeFence | Stretch::Reopened => SHARES,
        }
    }

    async fn move_alone(&self, queue: &String) {
        let _turn = self.turn(queue).await;
        if self.may_start(std::slice::from_ref(queue)) {
            while self.next(queue).is_some() {
                self.driver.take_step(queue).await;
            }
        }
    }

    /// Queues that dead-letter into one another take each step together. None is swapped until all are empty, since a
    /// message sent to a name in mid-swap would vanish, and none is released until all are refilled.
    async fn move_group(&self, group: &[String]) {
        if !self.may_start(group) {
            return;
        }
        while let Some(step) = group.iter().filter_map(|queue| self.next(queue)).min() {
            if step == Step::Swap && self.stretch == Stretch::Fenced && !self.is_empty_together(group).await {
                continue;
            }
            let behind = group.iter().filter(|queue| self.next(queue) == Some(step));
            join_all(behind.map(async |queue| {
                let _turn = self.turn(queue).await;
                self.driver.take_step(queue).await;
            }))
            .await;
        }
    }

    /// Sends the queues that are not empty back to their drain.
    async fn is_empty_together(&self, group: &[String]) -> bool {
        let waits_for_swap = |state: &MoveState| state.next == Some(Step::Swap) && !state.disposable && !state.in_place;
        let queues = self
            .driver
            .pass(|pass| group.iter().filter(|queue| pass.get(queue).is_some_and(waits_for_swap)).cloned().collect());
        let request = &FindBacklogsRequest { vhost: self.driver.log.read(|state| state.started.vhost.clone()), queues };
        // Depths are read one by one, so a message can hide from one reading by moving during it.
        for _ in 0..2 {
            let found = self.driver.ask_any(|agent| async move {
                agent.within(BACKLOGS_TIMEOUT, agent.client().find_backlogs(request.clone())).await
            });
            let backlogs = found.await.queues;
            for queue in &backlogs {
                if let Ok(outcome) = self.driver.admit(queue, Kind::Stale("dead letters arrived".into())) {
                    self.driver.record_outcome(queue, outcome);
                }
            }
            if !backlogs.is_empty() {
                return false;
            }
        }
        true
    }

    /// What has started goes on. Anything else is skipped if the run is ending or its outage would grow too long.
    fn may_start(&self, queues: &[String]) -> bool {
        let reason = self.driver.log.read(|state| {
            let pass = state.passes.last()?;
            let moves: Vec<_> = queues.iter().filter_map(|queue| pass.get(queue)).collect();
            let options = state.started.options.as_ref()?;
            let overruns = |limit: pbjson_types::Duration| {
                // The moves under way share the brokers with these.
                let under_way = pass.moves.iter().filter(|state| !state.is_whole());
                let plans = under_way.chain(moves.iter().copied()).map(|state| &state.plan);
                pass.outage(quorate_engine::clock::now()) + planner::estimate(plans, options.staging())
                    > limit.try_into().unwrap_or(Duration::MAX)
            };
            let limit = options.max_outage.filter(|_| self.stretch == Stretch::Fenced);
            match () {
                _ if moves.iter().any(|state| state.started_at.is_some()) => None,
                _ if state.halted.is_some() => Some("the run was halted"),
                _ if state.is_winding_down() || pass.reopening => Some("the run was interrupted"),
                _ => limit.is_some_and(overruns).then_some("it would not have finished within --max-outage"),
            }
        });
        let Some(reason) = reason else { return true };
        for queue in queues {
            self.driver.log.append(queue_event(queue, Kind::Skipped(reason.into())));
        }
        false
    }
}
