//! Turns deliveries into the publishes that will put them back.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytesize::ByteSize;
use quorate_core::model::since_1970;
use quorate_core::{Fault, Ledger, Result};
use quorate_engine::broker::{Batch, Consumer, Look, Piece, Place, Reader};
use quorate_engine::clock;
use quorate_proto::v1::Queue;
use tokio::time::{Instant, sleep};

use super::room;
use crate::amqp::method::{self, Method};
use crate::amqp::{AmqpError, Boundaries, Channel, Frame, Kind, Properties, write_header, write_without_header};
use crate::observe::observe;
use crate::session::Session;

/// A quorum queue adds it to a redelivery, as after a drain that was cut short. It is no part of the stored message.
const DELIVERY_COUNT: &str = "x-delivery-count";
/// A quorum queue of RabbitMQ 4 takes any priority above this one for high.
const NORMAL_PRIORITY: u64 = 4;
const BATCH_BYTES: usize = 64 << 10;
/// No broker is set to refuse a body of this size.
const SURELY_ACCEPTED_BYTES: u64 = 64 << 10;
const SETTLE_PATIENCE: Duration = Duration::from_secs(30);
const SETTLE_POLL: Duration = Duration::from_millis(10);

pub struct QueueConsumer {
    session: Arc<Session>,
    channel: Channel,
    queue: Queue,
    ledger: String,
    transcript: Transcript,
    has_ended: bool,
    acknowledged: u64,
}

#[derive(Default)]
struct Transcript {
    /// The only `user_id` that the login may publish, unless it may publish any.
    user_id: Option<String>,
    is_from_quorum: bool,
    boundaries: Boundaries,
    /// Of the delivery that is being read.
    is_redelivered: bool,
    body_bytes: u64,
    deadline_ms: Option<u64>,
    is_high_priority: bool,
    largest_body: u64,
    messages: u64,
    /// Not yet handed on.
    pieces: Vec<u8>,
    batch: Batch,
}

impl QueueConsumer {
    pub async fn open(session: Arc<Session>, at: Place<'_>, prefetch: u16, ledger: &str) -> Result<Self> {
        let queue =
            observe(&session, &at.look()).await?.queue.ok_or_else(|| Fault::unavailable("the queue is gone"))?;
        session.memory().ledgers.remove(ledger);
        let mut channel = session.connections.reading.paced_channel_of(at.key).await?;
        // The broker reads a prefetch of 0 as no limit.
        channel.call(method::prefetch(prefetch.max(1))).await?;
        channel.call(method::consume(at.queue, queue.r#type == "classic")).await?;
        let user_id = (!session.impersonates).then(|| session.management.credentials.username.clone());
        let transcript = Transcript { user_id, is_from_quorum: queue.r#type == "quorum", ..Transcript::default() };
        Ok(Self { session, channel, queue, ledger: ledger.into(), transcript, has_ended: false, acknowledged: 0 })
    }

    /// The management API does not show `max_message_size`, so a body as large is sent to no queue.
    async fn require_accepted(&self, bytes: u64) -> Result<()> {
        if bytes <= self.session.memory().accepted_bytes.max(SURELY_ACCEPTED_BYTES) {
            return Ok(());
        }
        let mut channel = self.session.connections.writing.channel().await?;
        channel.call(method::select_confirms()).await?;
        let (room, mut frames) = (room::take(bytes).await, Vec::new());
        method::write_publish(&mut frames, "", b"", false);
        write_header(&mut frames, "x-quorate-trial", bytes as usize);
        Frame::write_body(&mut frames, &vec![0; bytes as usize], channel.frame_max);
        channel.send_from(room, frames)?;
        match channel.method().await {
            Err(AmqpError::Closed { code: AmqpError::PRECONDITION_FAILED, .. }) => Err(Fault::Refused(format!(
                "a message of {} is above the broker's max_message_size: raise that, consume the message, or use agents",
                ByteSize(bytes)
            ))),
            outcome => {
                outcome?;
                let mut memory = self.session.memory();
                memory.accepted_bytes = memory.accepted_bytes.max(bytes);
                Ok(())
            }
        }
    }

    /// A classic queue handles a channel's end ahead of its acknowledgements, and would give their messages back.
    async fn await_acknowledgements(&self, look: &Look<'_>) -> Result<()> {
        let (held, deadline) = (self.transcript.messages - self.acknowledged, Instant::now() + SETTLE_PATIENCE);
        // A quorum queue shows only whether anything is held.
        if held > 0 && self.transcript.is_from_quorum {
            return Ok(());
        }
        loop {
            let seen = observe(&self.session, look).await?;
            let is_same_leader = seen.queue.as_ref().is_some_and(|queue| queue.leader == self.queue.leader);
            match seen.depth()? {
                Some(depth) if is_same_leader && (depth.unacknowledged <= held || !seen.fenced) => return Ok(()),
                _ if is_same_leader && Instant::now() < deadline => sleep(SETTLE_POLL).await,
                _ => return Err(Fault::unavailable("the queue has not applied the last acknowledgements")),
            }
        }
    }
}

impl Transcript {
    /// False for the reply to a cancel.
    fn add(&mut self, frame: &Frame) -> Result<bool> {
        let mut rewritten = Vec::new();
        match frame.kind {
            Kind::Method => match Method::parse(frame.payload)? {
                Method::Deliver { redelivered, routing_key, .. } => {
                    self.is_redelivered = redelivered;
                    method::write_publish(&mut rewritten, "", routing_key, true);
                }
                Method::Cancelled => return Err(Fault::unavailable("the queue lost its leader")),
                _ => return Ok(false),
            },
            Kind::Header => {
                self.note(&Properties::parse(frame.payload)?)?;
                if self.is_redelivered && self.is_from_quorum {
                    write_without_header(&mut rewritten, frame.payload, DELIVERY_COUNT)?;
                }
            }
            Kind::Body | Kind::Heartbeat => {}
        }
        let last = self.boundaries.ends_message(frame)?;
        Piece { contents: if rewritten.is_empty() { frame.raw } else { &rewritten }, last }.write(&mut self.pieces);
        if last {
            let batch = &mut self.batch;
            batch.redelivered += u64::from(self.is_redelivered && batch.redelivered == batch.messages);
            (self.messages, batch.messages) = (self.messages + 1, batch.messages + 1);
            batch.body_bytes += self.body_bytes;
            batch.has_high_priority |= self.is_high_priority;
            batch.has_normal_priority |= !self.is_high_priority;
            batch.earliest_deadline_ms = batch.earliest_deadline_ms.into_iter().chain(self.deadline_ms).min();
        }
        Ok(true)
    }

    fn note(&mut self, properties: &Properties) -> Result<()> {
        if let (Some(login), Some(user_id)) = (&self.user_id, properties.user_id)
            && login.as_bytes() != user_id
        {
            return Err(Fault::Refused(format!(
                "a message has the user_id {:?}: give {login:?} the impersonator tag, or use agents",
                String::from_utf8_lossy(user_id),
            )));
        }
        (self.body_bytes, self.largest_body) = (properties.body_size, self.largest_body.max(properties.body_size));
        self.is_high_priority = properties.priority.is_some_and(|priority| priority > NORMAL_PRIORITY);
        // The TTL starts again when the message is put back, so it expires no sooner than this.
        self.deadline_ms =
            properties.ttl_ms.map(|ttl| (since_1970(clock::now()).as_millis() as u64).saturating_add(ttl));
        Ok(())
    }
}

#[async_trait]
impl Reader for QueueConsumer {
    async fn next(&mut self) -> Result<Option<Batch>> {
        let Self { channel, transcript, has_ended, .. } = self;
        while !*has_ended
            && (transcript.pieces.is_empty() || (channel.has_frame() && transcript.pieces.len() < BATCH_BYTES))
        {
            *has_ended = !transcript.add(&channel.next().await?)?;
        }
        let pieces = std::mem::take(&mut transcript.pieces);
        Ok((!pieces.is_empty()).then(|| Batch { pieces: pieces.into(), ..std::mem::take(&mut transcript.batch) }))
    }
}

#[async_trait]
impl Consumer for QueueConsumer {
    async fn acknowledge(&mut self, messages: u64) -> Result<()> {
        if messages > self.acknowledged {
            self.require_accepted(self.transcript.largest_body).await?;
            self.channel.send(method::acknowledge_up_to(messages))?;
            self.acknowledged = messages;
        }
        Ok(())
    }

    async fn cancel(&mut self) -> Result<()> {
        Ok(self.channel.send(method::cancel())?)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        let at = Place { vhost: &self.session.vhost, queue: &self.queue.name, key: "" };
        self.await_acknowledgements(&at.look()).await?;
        self.channel.close().await?;
        let counted = (Ledger { position: self.acknowledged, exact: true }, Some(self.queue.leader));
        self.session.memory().ledgers.insert(self.ledger, counted);
        Ok(())
    }
}
