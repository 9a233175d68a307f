//! A temporary quorum queue as a stage.
//!
//! Each of its messages is one record, so that a staged message cannot expire there, gain a header or be routed
//! anywhere. Readers acknowledge nothing: the queue is deleted whole.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::model::{LOSSY_FOR_STAGING, integer_argument, text_argument};
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::{Chunk, Declaration, Manifest, ScanSpoolResponse};

use super::keeper::SegmentFile;
use super::record::{self, place};
use crate::broker::{Broker, Channel, Look, OwnMessage, Place, Publisher, Window};

const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct TemporaryQueue<'a> {
    pub broker: &'a dyn Broker,
    pub at: Place<'a>,
}

impl<'a> TemporaryQueue<'a> {
    /// Its confirms are worth something only once the queue itself is durable, which labelling it sees to.
    pub(super) async fn create(self) -> Result<QueueWriter<'a>> {
        let Self { broker, at } = self;
        broker.remove_orphans(at).await?;
        let mut arguments = vec![text_argument("x-queue-type", "quorum")];
        // Every reader gives back all that it has read.
        arguments.extend(self.observe().await?.limits_deliveries.then(|| integer_argument("x-delivery-limit", -1)));
        let declaration = Declaration { r#type: "quorum".into(), durable: true, arguments, ..Declaration::default() };
        match broker.channel(at).await?.declare_queue(&declaration).await {
            Err(Fault::Stale(why)) => Err(Fault::Refused(why)),
            other => other,
        }?;
        let queue =
            self.observe().await?.queue.ok_or_else(|| Fault::unavailable("the temporary queue has vanished"))?;
        if let Some(key) = LOSSY_FOR_STAGING.iter().find(|&&key| queue.effective_policy.contains_key(key)) {
            return Err(Fault::Refused(format!("a policy gives the temporary queue {key}, which could lose messages")));
        }
        broker.label(at, &format!("{}/stage", at.key), false).await?;
        Ok(QueueWriter { broker, publisher: broker.publish(at, Window::WIDE, None).await? })
    }

    async fn observe(self) -> Result<Observation> {
        self.broker.observe(self.at.look()).await
    }

    pub async fn exists(self) -> Result<bool> {
        Ok(self.observe().await?.queue.is_some())
    }

    pub async fn delete(self) -> Result<()> {
        self.broker.channel(self.at).await?.delete_queue(false).await
    }

    pub async fn purge(self) -> Result<()> {
        self.broker.channel(self.at).await?.purge_queue().await
    }

    /// None when there is no such queue.
    pub(super) async fn reader(self) -> Result<Option<QueueReader<'a>>> {
        let seen = self.broker.observe(Look { barrier: true, ..self.at.look() }).await?;
        // It died before it was durable, so nothing was staged in it.
        if seen.is_dead() && seen.label.is_empty() {
            return self.delete().await.map(|()| None);
        }
        match seen.depth()? {
            None => Ok(None),
            Some(depth) if depth.unacknowledged > 0 => {
                Err(Fault::unavailable("the temporary queue's last reader is still ending"))
            }
            Some(_) => {
                Ok(Some(QueueReader { queue: self, channel: self.broker.channel(self.at).await?, held: Vec::new() }))
            }
        }
    }

    /// Whether it has a segment that comes after those of the manifest.
    pub async fn goes_beyond(self, manifest: &Manifest) -> Result<bool> {
        let known = manifest.segments.last().map(|segment| segment.number);
        Ok(self.scan().await?.last.is_some_and(|chunk| Some(chunk.segment) > known))
    }

    pub(super) async fn scan(self) -> Result<ScanSpoolResponse> {
        let Some(mut reader) = self.reader().await? else { return Ok(ScanSpoolResponse::default()) };
        let mut last: Option<Chunk> = None;
        while let Some(chunk) = reader.next().await? {
            last = last.into_iter().chain([record::without_messages(chunk)]).max_by_key(place);
        }
        reader.channel.close().await?;
        Ok(ScanSpoolResponse { next_segment: last.as_ref().map_or(0, |chunk| chunk.segment + 1), last })
    }
}

pub struct QueueWriter<'a> {
    broker: &'a dyn Broker,
    publisher: Box<dyn Publisher>,
}

#[async_trait]
impl SegmentFile for QueueWriter<'_> {
    async fn append(&mut self, record: Bytes, sync: bool) -> Result<()> {
        self.publisher.publish(&self.broker.encode(OwnMessage::Record(&record)), 1).await?;
        if sync { self.publisher.settle().await } else { Ok(()) }
    }
}

pub struct QueueReader<'a> {
    queue: TemporaryQueue<'a>,
    channel: Box<dyn Channel>,
    /// The place and delivery tag of each chunk fetched.
    held: Vec<((u32, u32), u64)>,
}

impl QueueReader<'_> {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        while let Some((tag, record)) = self.channel.get_record().await? {
            if let Some(chunk) = record::decode(&record) {
                self.held.push((place(&chunk), tag));
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Chunks must be asked for in order.
    pub async fn find(&mut self, wanted: (u32, u32)) -> Result<Chunk> {
        for sorted in [false, true] {
            while let Some(chunk) = self.next().await? {
                if place(&chunk) == wanted {
                    return Ok(chunk);
                }
            }
            if !sorted {
                self.requeue_from(wanted).await?;
            }
        }
        Err(Fault::Unavailable(format!("chunk {wanted:?} is missing from the temporary queue")))
    }

    /// What an earlier reader held came back in any order. A quorum queue redelivers in the order of return.
    async fn requeue_from(&mut self, first: (u32, u32)) -> Result<()> {
        self.held.sort_unstable();
        let unread = self.held.split_off(self.held.partition_point(|&(place, _)| place < first));
        for (returned, (_, tag)) in (1..).zip(unread) {
            self.channel.requeue(tag).await?;
            while self.queue.observe().await?.depth()?.is_some_and(|depth| depth.ready < returned) {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }
}
