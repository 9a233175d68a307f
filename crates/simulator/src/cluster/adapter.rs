//! The `Broker` of one simulated node.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::{Fault, Ledger, Observation, Result};
use quorate_engine::broker::{self, Broker, Consumer, Look, OwnMessage, Place, Publisher, Reader, Window};
use quorate_proto::v1::fence_change::Action;
use quorate_proto::v1::{Exchange, Fence, FenceChange, Inventory, Limits, NodeHealth};

use super::channels::{Channel, Command};
use super::handles::{Definer, Handle, Receiver, Sender};
use super::{Cluster, Kind, Message, NODES, State};
use crate::gate::Gate;

#[derive(Clone)]
pub struct Adapter {
    pub cluster: Cluster,
    pub node: usize,
    pub gate: Arc<dyn Gate>,
}

impl Adapter {
    pub(super) async fn call<T>(
        &self,
        name: &'static str,
        subject: &str,
        work: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let work = async {
            let state = &mut *self.cluster.state();
            state.require_running(self.node)?;
            work(state)
        };
        self.gate.around(name, subject, work).await
    }

    async fn open(
        &self,
        name: &'static str,
        at: Place<'_>,
        prepare: impl FnOnce(&mut State) -> Result<Channel>,
    ) -> Result<Handle> {
        let mut handle = None;
        // It is made out here, so that a lost reply closes the channel, and does so once the cluster is unlocked.
        let open = |state: &mut State| {
            state.vhost(at.vhost)?;
            let channel = prepare(state)?;
            let id =
                state.open(Channel { node: self.node, vhost: at.vhost.into(), key: Some(at.key.into()), ..channel });
            handle = Some(Handle { adapter: self.clone(), id, vhost: at.vhost.into(), queue: at.queue.into() });
            Ok(())
        };
        self.call(name, at.queue, open).await?;
        handle.ok_or_else(|| Fault::unavailable("the channel is closed"))
    }

    /// Has a consumer take messages from the head, settles them as `command` says, and ends it.
    async fn take_head(
        &self,
        name: &'static str,
        at: Place<'_>,
        messages: u16,
        command: impl FnOnce(&Message) -> Option<Command>,
    ) -> Result<()> {
        let take = |state: &mut State| {
            let queue = state.answering(at.vhost, at.queue)?;
            let (key, queue_id) = (Some(at.key.into()), Some(state.queues[queue].id()));
            let id = state.open(Channel { node: self.node, key, queue: queue_id, ..Channel::default() });
            let taken: Vec<_> = (0..messages).map_while(|_| state.check_out(id, queue)).collect();
            if let Some(command) = taken.first().and_then(|(_, head)| command(head)) {
                state.send(id, command);
                state.apply_next(id);
            }
            state.abandon(id);
            Ok(())
        };
        self.call(name, at.queue, take).await
    }
}

impl State {
    pub(super) fn answering(&self, vhost: &str, name: &str) -> Result<usize> {
        self.vhost(vhost)?;
        let queue = self.find(vhost, name).ok_or_else(|| Fault::Unavailable(format!("{name:?} has been deleted")))?;
        self.require_answer(&self.queues[queue]).map(|()| queue)
    }

    fn change_fence(&mut self, FenceChange { vhost, action, .. }: &FenceChange, fence: Fence) -> Result<()> {
        if !matches!(action, Some(Action::Lift(_))) {
            self.vhost(vhost)?;
        }
        match action.as_ref().ok_or_else(|| Fault::Refused("the fence change names no action".into()))? {
            Action::Refuse(_) => {
                self.set_limits(vhost, Limits { max_connections: Some(0), max_queues: None });
                let watchers = std::array::from_fn(|node| self.is_running(node).then_some(false));
                self.vhosts.entry(vhost.clone()).or_default().saw_lift = watchers;
            }
            Action::Close(_) => self.close_all(|it| it.client && (it.vhost == *vhost || fence == Fence::Broker)),
            Action::Enter(_) => {}
            Action::Lift(limits) => self.set_limits(vhost, *limits),
            Action::DefaultQueueType(name) => {
                self.vhosts.entry(vhost.clone()).or_default().default_queue_type = name.clone();
                self.save();
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Broker for Adapter {
    async fn node(&self) -> Result<String> {
        self.cluster.state().require_running(self.node).map(|()| NODES[self.node].into())
    }

    async fn health(&self) -> Result<NodeHealth> {
        self.call("health", "", |state| Ok(state.health(self.node))).await
    }

    async fn inventory(&self, vhost: &str, other_vhosts: bool) -> Result<Inventory> {
        self.call("inventory", vhost, |state| state.inventory(vhost, other_vhosts)).await
    }

    async fn observe(&self, look: Look<'_>) -> Result<Observation> {
        self.call("observe", look.at.queue, |state| state.observe(self.node, &look, false)).await
    }

    async fn audit(&self, vhost: &str, looks: &[Look<'_>]) -> Result<Vec<Observation>> {
        let audit = |state: &mut State| {
            state.vhost(vhost)?;
            state.save();
            let fenced = state.running().all(|node| state.fence_holds(node, vhost));
            looks.iter().map(|look| Ok(Observation { fenced, ..state.observe(self.node, look, true)? })).collect()
        };
        self.call("audit", vhost, audit).await
    }

    async fn expired_messages(&self) -> Result<BTreeMap<String, u64>> {
        let count = |state: &State, node: usize| (NODES[node].into(), state.nodes[node].expired_messages);
        self.call("expired_messages", "", |state| Ok(state.running().map(|node| count(state, node)).collect())).await
    }

    async fn require_one_cluster(&self) -> Result<()> {
        self.call("require_one_cluster", "", |_| Ok(())).await
    }

    async fn change_fence(&self, change: &FenceChange) -> Result<()> {
        let name = match change.action {
            Some(Action::Close(_)) => "close_clients",
            Some(Action::Lift(_)) => "lift_fence",
            Some(Action::DefaultQueueType(_)) => "set_default_type",
            Some(Action::Refuse(_) | Action::Enter(_)) | None => "raise_fence",
        };
        self.call(name, &change.vhost, |state| state.change_fence(change, change.fence())).await
    }

    async fn label(&self, at: Place<'_>, label: &str, counted: bool) -> Result<()> {
        let write = |state: &mut State| {
            if let Some(queue) = state.find(at.vhost, at.queue) {
                state.queues[queue].label = label.into();
                state.queues[queue].awaits_audit |= counted;
            }
            state.save();
            if counted {
                state.nodes[self.node].ledgers.insert(label.into(), (Ledger { position: 0, exact: true }, None));
            }
            Ok(())
        };
        self.call("label", at.queue, write).await
    }

    /// A lost queue takes its members with it here.
    async fn remove_orphans(&self, at: Place<'_>) -> Result<()> {
        self.call("remove_orphans", at.queue, |_| Ok(())).await
    }

    async fn restore_ring(&self, _: &str, exchange: &Exchange) -> Result<()> {
        Err(Fault::Refused(format!("{:?} has no ring: every simulated exchange is direct", exchange.name)))
    }

    async fn forget(&self, _run: &str) -> Result<()> {
        let forget = |state: &mut State| {
            state.nodes[self.node].ledgers.clear();
            Ok(())
        };
        self.call("forget_ledgers", "", forget).await
    }

    async fn channel(&self, at: Place<'_>) -> Result<Box<dyn broker::Channel>> {
        Ok(Box::new(Definer(self.open("channel", at, |_| Ok(Channel::default())).await?)))
    }

    async fn browse(&self, at: Place<'_>) -> Result<Box<dyn Reader>> {
        let prepare = |state: &mut State| {
            let queue = &state.queues[state.answering(at.vhost, at.queue)?];
            if queue.leader != self.node {
                return Err(Fault::unavailable("the queue's leader has moved"));
            }
            let (queue, mut deliveries) = (Some(queue.id()), queue.ready.clone());
            if state.dice.percent(5) {
                deliveries.truncate(state.dice.below(deliveries.len() + 1));
            }
            Ok(Channel { queue, deliveries, ..Channel::default() })
        };
        Ok(Box::new(Receiver::new(self.open("browse", at, prepare).await?)))
    }

    async fn consume(&self, at: Place<'_>, prefetch: u16, ledger: &str) -> Result<Box<dyn Consumer>> {
        let prepare = |state: &mut State| {
            let queue = state.answering(at.vhost, at.queue)?;
            let queue = &mut state.queues[queue];
            queue.is_drained = true;
            let ledger = Some((ledger.into(), 0, Some(queue.term)));
            Ok(Channel { queue: Some(queue.id()), prefetch: Some(prefetch.max(1)), ledger, ..Channel::default() })
        };
        Ok(Box::new(Receiver::new(self.open("consume", at, prepare).await?)))
    }

    async fn publish(&self, at: Place<'_>, window: Window, ledger: Option<(&str, u64)>) -> Result<Box<dyn Publisher>> {
        let prepare = |state: &mut State| {
            let queue = Some(state.queues[state.answering(at.vhost, at.queue)?].id());
            let ledger = ledger.map(|(name, start)| (name.into(), start, None));
            Ok(Channel { queue, ledger, publishes: true, ..Channel::default() })
        };
        Ok(Box::new(Sender::new(self.open("open_publisher", at, prepare).await?, window)))
    }

    fn encode(&self, message: OwnMessage<'_>) -> Vec<u8> {
        let message = match message {
            OwnMessage::Plug => Message::new(Kind::Plug, Bytes::new()),
            OwnMessage::Record(record) => Message::new(Kind::Record, Bytes::copy_from_slice(record)),
        };
        message.pieces(128 << 10).concat()
    }

    /// A classic queue cannot be peeked at.
    async fn may_be_plugged(&self, at: Place<'_>) -> Result<bool> {
        let peek = |state: &mut State| {
            let queue = &state.queues[state.answering(at.vhost, at.queue)?];
            Ok(!queue.settings.quorum || queue.ready.front().is_some_and(|head| head.kind == Kind::Plug))
        };
        self.call("may_be_plugged", at.queue, peek).await
    }

    async fn unplug(&self, at: Place<'_>) -> Result<()> {
        self.take_head("unplug", at, 1, |head| (head.kind == Kind::Plug).then_some(Command::Acknowledge(1))).await
    }

    async fn mark_redelivered(&self, at: Place<'_>, messages: u16) -> Result<()> {
        self.take_head("mark_redelivered", at, messages, |_| None).await
    }
}
