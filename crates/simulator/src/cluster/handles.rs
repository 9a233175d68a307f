//! The engine's end of a channel.

use std::collections::VecDeque;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::{Fault, Result};
use quorate_engine::Backoff;
use quorate_engine::broker::{Batch, Channel, Consumer, Publisher, Reader, Window};
use quorate_proto::v1::{Binding, Declaration, Destination};
use tokio::time::sleep;

use super::channels::Command;
use super::message::Assembler;
use super::{Adapter, Exchange, Kind, Message, State};
use crate::gate::Call;

pub(super) struct Handle {
    pub adapter: Adapter,
    pub id: u64,
    pub vhost: String,
    pub queue: String,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.adapter.cluster.state().abandon(self.id);
    }
}

impl Handle {
    async fn call<T>(&self, name: &'static str, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let work = |state: &mut State| {
            state.vhost(&self.vhost)?;
            state.channel(self.id)?;
            work(state)
        };
        self.adapter.call(name, &self.queue, work).await
    }

    async fn send(&self, name: &'static str, commands: impl IntoIterator<Item = Command>) -> Result<()> {
        let send = |state: &mut State| {
            commands.into_iter().for_each(|command| state.send(self.id, command));
            Ok(())
        };
        self.call(name, send).await
    }

    async fn close(&self, name: &'static str) -> Result<()> {
        let close = |state: &mut State| {
            state.finish(self.id);
            Ok(())
        };
        self.call(name, close).await
    }
}

fn polls() -> Backoff {
    Backoff::between(Duration::from_millis(1), Duration::from_millis(250))
}

pub(super) struct Definer(pub Handle);

impl Definer {
    fn bind_all(&self, state: &mut State, bindings: &[&Binding], name: &str, is_exchange: bool) -> Result<()> {
        let destination = || Destination { name: name.into(), is_exchange };
        bindings.iter().try_for_each(|it| state.bind(&self.0.vhost, &it.source, &it.routing_key, destination()))
    }
}

#[async_trait]
impl Channel for Definer {
    async fn declare_queue(&mut self, declaration: &Declaration) -> Result<()> {
        let Handle { adapter, vhost, queue, .. } = &self.0;
        self.0.call("declare", |state| state.declare_queue(adapter.node, vhost, queue, &declaration.arguments)).await
    }

    async fn delete_queue(&mut self, if_empty: bool) -> Result<()> {
        let delete = |state: &mut State| {
            let Some(index) = state.find(&self.0.vhost, &self.0.queue) else { return Ok(()) };
            let queue = &state.queues[index];
            match queue.settings.quorum {
                true if if_empty => return Err(Fault::Refused("a quorum queue does not support if-empty".into())),
                false if if_empty && !queue.ready.is_empty() => return Err(Fault::Stale("it is not empty".into())),
                true => {}
                false => state.require_answer(queue)?,
            }
            state.delete_seen_queue(index);
            Ok(())
        };
        self.0.call("delete_queue", delete).await
    }

    async fn purge_queue(&mut self) -> Result<()> {
        let purge = |state: &mut State| {
            let queue = state.answering(&self.0.vhost, &self.0.queue)?;
            state.queues[queue].ready.clear();
            Ok(())
        };
        self.0.call("purge_queue", purge).await
    }

    async fn bind(&mut self, bindings: &[&Binding]) -> Result<()> {
        self.0.call("bind", |state| self.bind_all(state, bindings, &self.0.queue, false)).await
    }

    async fn bind_placeholder(&mut self, exchange: &str, like: &[&Binding]) -> Result<()> {
        let bind = |state: &mut State| {
            let (vhost, name) = (self.0.vhost.clone(), exchange.into());
            state.declare_exchange(Exchange { vhost, name, durable: false, auto_delete: false });
            self.bind_all(state, like, exchange, true)
        };
        self.0.call("bind_placeholder", bind).await
    }

    async fn delete_exchange(&mut self, exchange: &str) -> Result<()> {
        let delete = |state: &mut State| {
            state.delete_exchange(&self.0.vhost, exchange);
            Ok(())
        };
        self.0.call("delete_exchange", delete).await
    }

    async fn get_record(&mut self) -> Result<Option<(u64, Bytes)>> {
        let get = |state: &mut State| {
            let queue = state.answering(&self.0.vhost, &self.0.queue)?;
            let id = state.queues[queue].id();
            let channel = state.channel(self.0.id)?;
            (channel.queue, channel.fetches) = (Some(id), true);
            let body = |message: Message| if message.kind == Kind::Record { message.body } else { Bytes::new() };
            Ok(state.check_out(self.0.id, queue).map(|(tag, message)| (tag, body(message))))
        };
        self.0.call("get_record", get).await
    }

    async fn requeue(&mut self, tag: u64) -> Result<()> {
        self.0.send("requeue", [Command::Requeue(tag)]).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.0.close("close_channel").await
    }
}

/// Browses or consumes, and cuts what it gets into pieces and batches anywhere.
pub(super) struct Receiver {
    handle: Handle,
    /// Each with the message that it ends, if any.
    pieces: VecDeque<(Vec<u8>, Option<Message>)>,
}

impl Receiver {
    pub fn new(handle: Handle) -> Self {
        Self { handle, pieces: VecDeque::new() }
    }

    /// None while it has to wait.
    fn poll(&mut self) -> Result<Option<Option<Batch>>> {
        let state = &mut *self.handle.adapter.cluster.state();
        let channel = state.channel(self.handle.id)?;
        let has_ended = channel.prefetch.is_none();
        for message in std::mem::take(&mut channel.deliveries) {
            let pieces = message.pieces((message.body.len() + 16) / (1 + state.dice.below(3)));
            let count = pieces.len();
            self.pieces.extend((1..).zip(pieces).map(|(at, piece)| (piece, (at == count).then(|| message.clone()))));
        }
        if self.pieces.is_empty() {
            return Ok(has_ended.then_some(None));
        }
        let (mut batch, mut pieces) = (Batch::default(), Vec::new());
        for (piece, ended) in self.pieces.drain(..=state.dice.below(self.pieces.len())) {
            pieces.extend(piece);
            if let Some(message) = ended {
                batch.messages += 1;
                batch.body_bytes += message.body.len() as u64;
                batch.earliest_deadline_ms = batch.earliest_deadline_ms.into_iter().chain(message.deadline).min();
            }
        }
        Ok(Some(Some(Batch { pieces: pieces.into(), ..batch })))
    }
}

#[async_trait]
impl Reader for Receiver {
    async fn next(&mut self) -> Result<Option<Batch>> {
        self.handle.adapter.gate.before(Call { name: "read", subject: &self.handle.queue }).await?;
        let mut waits = polls();
        loop {
            match self.poll()? {
                Some(batch) => return Ok(batch),
                None => sleep(waits.next_wait()).await,
            }
        }
    }
}

#[async_trait]
impl Consumer for Receiver {
    async fn acknowledge(&mut self, messages: u64) -> Result<()> {
        self.handle.send("acknowledge", [Command::Acknowledge(messages)]).await
    }

    async fn cancel(&mut self) -> Result<()> {
        self.handle.call("cancel", |state| state.channel(self.handle.id).map(|it| it.prefetch = None)).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.handle.close("close_consumer").await
    }
}

pub(super) struct Sender {
    handle: Handle,
    window: Window,
    assembler: Assembler,
    published: u64,
    confirmed: u64,
}

impl Sender {
    pub fn new(handle: Handle, window: Window) -> Self {
        Self { handle, window, assembler: Assembler::default(), published: 0, confirmed: 0 }
    }

    /// Waits until at most so many messages are unconfirmed.
    async fn await_confirms(&mut self, unconfirmed: u64) -> Result<()> {
        let mut waits = polls();
        loop {
            self.confirmed = self.handle.adapter.cluster.state().channel(self.handle.id)?.applied;
            if self.published - self.confirmed <= unconfirmed {
                return Ok(());
            }
            sleep(waits.next_wait()).await;
        }
    }
}

#[async_trait]
impl Publisher for Sender {
    async fn publish(&mut self, pieces: &[u8], messages: u64) -> Result<()> {
        self.await_confirms(self.window.messages - 1).await?;
        let ended = self.assembler.add(pieces)?;
        assert_eq!(ended.len() as u64, messages, "the engine miscounted the messages among its pieces");
        self.published += messages;
        self.handle.send("publish", ended.into_iter().map(Command::Publish)).await
    }

    fn confirmed(&self) -> u64 {
        self.confirmed
    }

    async fn settle(&mut self) -> Result<()> {
        self.await_confirms(0).await?;
        self.handle.call("settle", |_| Ok(())).await
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.await_confirms(0).await?;
        self.handle.close("close_publisher").await
    }
}
