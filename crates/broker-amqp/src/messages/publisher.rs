//! Pipelined publishing, with a window on what the broker has not confirmed.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use quorate_core::{Fault, Ledger, Result};
use quorate_engine::broker::{Piece, Place, Publisher, Unconfirmed, Window};
use quorate_proto::v1::Binding;

use super::room;
use crate::amqp::method::{self, Method};
use crate::amqp::{Channel, Frame, Kind, Properties, Room};
use crate::names::refill_exchange;
use crate::session::Session;

/// A message is sent whole, so a body above this size takes its room before it is gathered.
const LARGE_BYTES: u64 = 512 << 10;

pub struct QueuePublisher {
    session: Arc<Session>,
    channel: Channel,
    queue: String,
    fanout: Binding,
    has_fanout: bool,
    /// Its name, and the count at the start.
    ledger: Option<(String, u64)>,
    unconfirmed: Unconfirmed,
    /// Confirms that came ahead of an earlier one.
    early: BTreeSet<u64>,
    /// The key of the message whose header comes next. None for one of Quorate's own.
    routing_key: Option<Vec<u8>>,
    unsent: Vec<u8>,
    /// How much of that is of messages that have ended.
    whole: usize,
    /// Taken for the large message in it.
    room: Room,
}

impl QueuePublisher {
    pub async fn open(
        session: Arc<Session>,
        at: Place<'_>,
        window: Window,
        ledger: Option<(&str, u64)>,
    ) -> Result<Self> {
        let mut channel = session.connections.writing.channel_of(at.key).await?;
        channel.call(method::select_confirms()).await?;
        let publisher = Self {
            session,
            channel,
            queue: at.queue.into(),
            fanout: Binding { source: refill_exchange(at), ..Binding::default() },
            has_fanout: false,
            ledger: ledger.map(|(name, start)| (name.into(), start)),
            unconfirmed: Unconfirmed::new(window),
            early: BTreeSet::new(),
            routing_key: None,
            unsent: Vec::new(),
            whole: 0,
            room: None,
        };
        publisher.count(false);
        Ok(publisher)
    }

    fn count(&self, exact: bool) {
        if let Some((name, start)) = &self.ledger {
            let ledger = Ledger { position: start + self.confirmed(), exact };
            self.session.memory().ledgers.insert(name.clone(), (ledger, None));
        }
    }

    async fn add(&mut self, frame: Frame<'_>) -> Result<()> {
        match frame.kind {
            Kind::Method => match Method::parse(frame.payload)? {
                Method::Publish { routing_key } => self.routing_key = Some(routing_key.into()),
                _ => return Err(foreign()),
            },
            Kind::Header => {
                let properties = Properties::parse(frame.payload)?;
                if properties.body_size > LARGE_BYTES {
                    self.send_whole().await?;
                    self.room = room::take(properties.body_size).await;
                }
                let key = self.routing_key.take();
                // The default exchange needs no setting up, but would follow another key or a CC header elsewhere.
                let is_keyed =
                    key.as_ref().is_some_and(|key| key != self.queue.as_bytes()) || properties.has_header("CC")?;
                if is_keyed && !self.has_fanout {
                    let mut channel = self.session.connections.writing.channel().await?;
                    channel.call(method::declare_exchange(&self.fanout.source, "fanout", false)).await?;
                    channel.call(method::bind_queue(&self.queue, &self.fanout, true)).await?;
                    self.has_fanout = true;
                }
                if key.is_none() {
                    self.session.memory().unplugged.remove(&self.queue);
                }
                let exchange = if is_keyed { &self.fanout.source } else { "" };
                method::write_publish(
                    &mut self.unsent,
                    exchange,
                    key.as_deref().unwrap_or(self.queue.as_bytes()),
                    true,
                );
                self.unsent.extend_from_slice(frame.raw);
            }
            Kind::Body => Frame::write_body(&mut self.unsent, frame.payload, self.channel.frame_max),
            Kind::Heartbeat => return Err(foreign()),
        }
        Ok(())
    }

    async fn send_whole(&mut self) -> Result<()> {
        if self.whole == 0 {
            return Ok(());
        }
        let room = if self.room.is_some() { self.room.take() } else { room::take(self.whole as u64).await };
        self.session.memory().settled.remove(&self.queue);
        let rest = self.unsent.split_off(std::mem::take(&mut self.whole));
        Ok(self.channel.send_from(room, std::mem::replace(&mut self.unsent, rest))?)
    }

    async fn await_confirm(&mut self) -> Result<()> {
        let mut through = self.confirmed();
        match self.channel.method().await? {
            Method::Confirm { tag, multiple: true } => through = through.max(tag),
            Method::Confirm { tag, multiple: false } => _ = self.early.insert(tag),
            Method::Returned => return Err(Fault::unavailable("the queue is gone: declare it again")),
            _ => return Err(Fault::unavailable("the queue rejected a message: it is full, or lost its leader")),
        }
        while let Some(tag) = self.early.first().copied().filter(|&tag| tag <= through.saturating_add(1)) {
            through = through.max(tag);
            self.early.pop_first();
        }
        self.unconfirmed.confirm(through)
    }
}

fn foreign() -> Fault {
    Fault::unavailable("the stage holds the broker's own records, which only an agent can put back")
}

#[async_trait]
impl Publisher for QueuePublisher {
    async fn publish(&mut self, mut pieces: &[u8], messages: u64) -> Result<()> {
        while self.unconfirmed.is_full() || self.channel.has_frame() {
            self.await_confirm().await?;
        }
        let bytes = pieces.len();
        while let Some(Piece { contents, last }) = Piece::take(&mut pieces) {
            self.add(Frame::first(contents).ok().flatten().ok_or_else(foreign)?).await?;
            self.whole = if last { self.unsent.len() } else { self.whole };
        }
        self.send_whole().await?;
        self.unconfirmed.add(messages, bytes);
        Ok(())
    }

    fn confirmed(&self) -> u64 {
        self.unconfirmed.confirmed()
    }

    async fn settle(&mut self) -> Result<()> {
        while !self.unconfirmed.is_empty() {
            self.await_confirm().await?;
        }
        self.session.memory().settled.insert(self.queue.clone());
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.settle().await?;
        self.count(true);
        if self.has_fanout {
            self.channel.call(method::delete_exchange(&self.fanout.source)).await?;
        }
        Ok(())
    }
}
