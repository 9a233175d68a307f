//! A pass from end to end: fence, move, reopen. Each part is skipped if the journal shows it done.

use std::time::Duration;

use quorate_core::journal::{Direction, RunState};
use quorate_engine::failpoints::crash_at;
use quorate_proto::v1::entry::Event;
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::{ChangeFenceRequest, Halted, KeepAlive, Marker};
use tonic::Code;

use super::driver::Driver;
use super::moves::Stretch;

const FENCE_TIMEOUT: Duration = Duration::from_secs(120);

impl Driver<'_> {
    pub async fn make_passes(&self) {
        self.commit_all().await;
        loop {
            let (open, wanted) = self
                .log
                .read(|state| (state.open_pass().is_some(), state.wanted.is_some() && state.kept_stages().is_empty()));
            match open {
                true => self.make_pass().await,
                false if wanted && !self.is_winding_down() => self.prepare().await,
                false => return self.delete_snapshots().await,
            }
        }
    }

    async fn make_pass(&self) {
        crash_at("coordinator.prepared");
        if self.pass(|pass| !pass.moves.is_empty() && !pass.planned && !pass.reopening) {
            if self.pass(|pass| pass.fenced_at.is_none()) {
                self.move_queues(Stretch::BeforeFence).await;
            }
            self.fence().await;
        }
        if self.pass(|pass| pass.planned && !pass.reopening) {
            self.take_snapshots().await;
            // The broker adds the default type to a queue's arguments, so the old one has to be back first.
            if self.pass(|pass| pass.direction == Direction::Back) {
                self.set_default_queue_type(self.log.read(RunState::replaced_default_queue_type)).await;
            }
            self.move_queues(Stretch::Fenced).await;
            while !self.audit().await {
                self.move_queues(Stretch::Fenced).await;
            }
            crash_at("coordinator.audited");
        }
        if self.pass(|pass| pass.reopened_at.is_none()) {
            self.reopen().await;
        }
        self.move_queues(Stretch::Reopened).await;
    }

    pub fn is_winding_down(&self) -> bool {
        self.log.read(RunState::is_winding_down)
    }

    /// Refuses new clients, checks that closing the present ones destroys nothing, closes them, and plans for good.
    async fn fence(&self) {
        if self.is_winding_down() {
            return;
        }
        if self.pass(|pass| pass.fenced_at.is_none()) {
            if self.pass(|pass| pass.moves.iter().any(|state| state.started_at.is_some())) {
                self.note_limits().await;
            }
            self.commit(Event::Marker(Marker::Fencing.into())).await;
        }
        self.change_fence(Action::Refuse(true)).await;
        let Some(work) = self.plan_again().await else { return };
        self.change_fence(Action::Close(KeepAlive { queues: work.keep_alive })).await;
        crash_at("coordinator.fenced");
        let Some(work) = self.plan_again().await else { return };
        self.commit_everywhere(Event::Planned(work)).await;
        crash_at("coordinator.planned");
    }

    /// Raises a fence that someone else lifted. Clients may have used the queues, so the pass only puts things right.
    pub async fn mend_fence(&self, reason: &str) {
        if !self.pass(|pass| pass.breached) {
            self.log.append(Event::Marker(Marker::Breached.into()));
            self.log.append(Event::Halted(Halted { reason: reason.into(), blockers: Vec::new() }));
        }
        self.commit_all().await;
        self.change_fence(Action::Refuse(true)).await;
        self.change_fence(Action::Close(KeepAlive { queues: self.pass(|pass| pass.work.keep_alive.clone()) })).await;
    }

    async fn reopen(&self) {
        if !self.pass(|pass| pass.reopening) {
            self.commit_everywhere(Event::Marker(Marker::Reopening.into())).await;
        }
        crash_at("coordinator.verified");
        let blocked = self.pass(|pass| !pass.planned && !pass.moves.is_empty());
        if !blocked {
            self.set_default_queue_type(self.log.read(|state| state.default_queue_type(state.has_succeeded()))).await;
        }
        if let Some(limits) = self.pass(|pass| pass.fenced_at.map(|_| pass.limits)) {
            self.change_fence(Action::Lift(limits)).await;
        }
        crash_at("coordinator.reopened");
        self.commit(Event::Marker(Marker::Reopened.into())).await;
    }

    async fn set_default_queue_type(&self, name: Option<String>) {
        if let Some(name) = name {
            self.change_fence(Action::DefaultQueueType(name)).await;
        }
    }

    async fn change_fence(&self, action: Action) {
        let change = Some(self.log.read(|state| state.fence_change(action)));
        let request = &ChangeFenceRequest { authority: self.authority(), change };
        self.ask_any(|agent| async move {
            match agent.within(FENCE_TIMEOUT, agent.client().change_fence(request.clone())).await {
                // The next plan or step finds the virtual host gone too, and ends the run.
                Err(gone) if gone.code() == Code::NotFound => Ok(()),
                outcome => outcome.map(drop),
            }
        })
        .await;
    }
}
