//! Takes the steps of one part of a pass, as many at once as the nodes can bear.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::future::{join, join_all};
use quorate_core::decide::{SHARES, Stretch, reason_to_skip};
use quorate_core::journal::MoveState;
use quorate_proto::v1::Step;
use quorate_proto::v1::move_event::Kind;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::context::Run;
use super::steps;

const BACKLOGS_TIMEOUT: Duration = Duration::from_secs(120);

struct Schedule<'a> {
    run: &'a Run<'a>,
    stretch: Stretch,
    capacity: HashMap<String, Semaphore>,
}

pub async fn move_queues(run: &Run<'_>, stretch: Stretch) {
    let (mut alone, mut groups) = (Vec::new(), BTreeMap::<u32, Vec<String>>::new());
    let mut capacity = HashMap::new();
    run.log.pass(|pass| {
        for MoveState { plan, .. } in pass.moves.iter().filter(|state| stretch.next(state).is_some()) {
            capacity.entry(plan.source_node.clone()).or_insert_with(|| Semaphore::new(SHARES as usize));
            match plan.group {
                0 => alone.push(plan.queue.clone()),
                group => groups.entry(group).or_default().push(plan.queue.clone()),
            }
        }
    });
    let schedule = Schedule { run, stretch, capacity };
    let groups = join_all(groups.values().map(|group| schedule.move_group(group)));
    join(groups, join_all(alone.iter().map(|queue| schedule.move_alone(queue)))).await;
}

impl Schedule<'_> {
    fn next(&self, queue: &str) -> Option<Step> {
        self.run.log.read(|state| self.stretch.next(state.moving(queue)?))
    }

    async fn turn(&self, queue: &str) -> Option<SemaphorePermit<'_>> {
        let needs = |moving: &MoveState| (moving.plan.source_node.clone(), self.stretch.shares(moving));
        let (node, shares) = self.run.log.read(|state| state.moving(queue).map(needs))?;
        self.capacity.get(&node)?.acquire_many(shares).await.ok()
    }

    async fn move_alone(&self, queue: &String) {
        let _turn = self.turn(queue).await;
        if self.may_start(std::slice::from_ref(queue)) {
            while let Some(step) = self.next(queue) {
                steps::take(self.run, queue, step).await;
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
                steps::take(self.run, queue, step).await;
            }))
            .await;
        }
    }

    /// Sends the queues that are not empty back to their drain.
    async fn is_empty_together(&self, group: &[String]) -> bool {
        let Run { log, .. } = self.run;
        let waits_for_swap = |state: &MoveState| state.next == Some(Step::Swap) && !state.disposable && !state.in_place;
        let (vhost, queues) = &log.read(|state| {
            let queues = group.iter().filter(|queue| state.moving(queue).is_some_and(waits_for_swap));
            (state.started.vhost.clone(), queues.cloned().collect::<Vec<_>>())
        });
        // Depths are read one by one, so a message can hide from one reading by moving during it.
        for _ in 0..2 {
            let find = self.run.ask_any(|agent| async {
                let _at_work = self.run.at_work.read().await;
                agent.within(BACKLOGS_TIMEOUT, agent.executor.find_backlogs(vhost, queues)).await
            });
            let backlogs = find.await;
            for queue in &backlogs {
                if let Ok(outcome) = steps::admit(log, queue, Kind::Stale("dead letters arrived".into())) {
                    steps::record(log, queue, outcome);
                }
            }
            if !backlogs.is_empty() {
                return false;
            }
        }
        true
    }

    fn may_start(&self, queues: &[String]) -> bool {
        let log = self.run.log;
        let Some(reason) = log.read(|state| reason_to_skip(state, queues, self.stretch, log.now())) else {
            return true;
        };
        queues.iter().for_each(|queue| steps::record(log, queue, Kind::Skipped(reason.into())));
        false
    }
}
