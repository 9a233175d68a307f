//! A temporary quorum queue as a stage.
//!
//! Each of its messages is one record, so that a staged message cannot expire there, gain a header or be routed
//! anywhere. Readers acknowledge nothing: the queue is deleted whole.

use std::time::Duration;

use bytes::Bytes;
use quorate_core::model::LOSSY_FOR_STAGING;
use quorate_proto::v1::{Chunk, ScanSpoolResponse};

use super::{place, record};
use crate::amqp::{Channel, Opening, Publisher, Window, method, write_content};
use crate::fault::{Fault, Result};
use crate::node::{Label, Labels, Probe, TakeOver};

/// The header names the format.
const FORMAT: &str = "x-quorate-spool-1";
const POLL: Duration = Duration::from_millis(2);

pub struct TemporaryQueue<'a> {
    pub probe: &'a Probe,
    pub name: &'a str,
    pub opening: Opening<'a>,
}

impl<'a> TemporaryQueue<'a> {
    async fn channel(&self) -> Result<Channel> {
        Channel::open(self.probe, self.opening.clone()).await
    }

    /// Its confirms are worth something only once the queue itself is durable, which labelling it sees to.
    pub(super) async fn create(&self, labels: &Labels) -> Result<QueueWriter> {
        self.probe.remove_orphans(self.opening.vhost, self.name).await?;
        let mut channel = self.channel().await?;
        let arguments = [method::text_argument("x-queue-type", "quorum")];
        channel.call(&method::declare_queue(self.name, true, false, &arguments)).await.map_err(Fault::lasting)?;
        let policy =
            self.probe.observe(self.opening.vhost, self.name).await?.queue.unwrap_or_default().effective_policy;
        if let Some(key) = LOSSY_FOR_STAGING.iter().find(|&&key| policy.contains_key(key)) {
            return Err(Fault::Refused(format!("a policy gives the temporary queue {key}, which could lose messages")));
        }
        let (vhost, label) = (self.opening.vhost.into(), format!("{}/stage", self.opening.key));
        labels.write(Label { vhost, queue: self.name.into(), label, counted: false }).await?;
        Ok(QueueWriter { name: self.name.into(), publisher: Publisher::new(channel, Window::WIDE).await? })
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.probe.observe(self.opening.vhost, self.name).await?.queue.is_some())
    }

    pub async fn delete(&self) -> Result<()> {
        self.channel().await?.call(&method::delete_queue(self.name, false)).await
    }

    pub async fn purge(&self) -> Result<()> {
        self.channel().await?.call(&method::purge_queue(self.name)).await
    }

    /// None when there is no such queue.
    pub(super) async fn reader(&'a self) -> Result<Option<QueueReader<'a>>> {
        let request = TakeOver { vhost: self.opening.vhost, queue: self.name, barrier: true, ..TakeOver::default() };
        let seen = self.probe.take_over(request).await?;
        // It died before it was durable, so nothing was staged in it.
        if seen.is_dead() && seen.label.is_empty() {
            return self.delete().await.map(|()| None);
        }
        match seen.depth()? {
            None => Ok(None),
            Some(depth) if depth.unacknowledged > 0 => {
                Err(Fault::Unavailable("the temporary queue's last reader is still ending".into()))
            }
            Some(_) => Ok(Some(QueueReader { queue: self, channel: self.channel().await?, held: Vec::new() })),
        }
    }

    pub(super) async fn scan(&self) -> Result<ScanSpoolResponse> {
        let Some(mut reader) = self.reader().await? else { return Ok(ScanSpoolResponse::default()) };
        let mut last: Option<Chunk> = None;
        while let Some(chunk) = reader.next().await? {
            last = last.into_iter().chain([Chunk { frames: Bytes::new(), ..chunk }]).max_by_key(place);
        }
        reader.channel.close().await?;
        Ok(ScanSpoolResponse { next_segment: last.as_ref().map_or(0, |chunk| chunk.segment + 1), last })
    }
}

pub struct QueueWriter {
    name: String,
    publisher: Publisher,
}

impl QueueWriter {
    pub async fn append(&mut self, record: &[u8], sync: bool) -> Result<()> {
        let mut frames = Vec::with_capacity(record.len() + 1024);
        method::write_publish(&mut frames, "", self.name.as_bytes());
        write_content(&mut frames, FORMAT, record);
        self.publisher.publish(&frames, 1).await?;
        if sync { self.publisher.settle().await } else { Ok(()) }
    }
}

pub struct QueueReader<'a> {
    queue: &'a TemporaryQueue<'a>,
    channel: Channel,
    /// The place and delivery tag of each chunk fetched.
    held: Vec<((u32, u32), u64)>,
}

impl QueueReader<'_> {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        while let Some(delivery) = self.channel.get(self.queue.name, record::MAX_BYTES).await? {
            if let Some(chunk) = record::decode(&delivery.body.into()) {
                self.held.push((place(&chunk), delivery.tag));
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
            self.channel.send(&method::requeue(tag)).await?;
            let TemporaryQueue { probe, name, opening } = self.queue;
            while probe.observe(opening.vhost, name).await?.depth()?.is_some_and(|depth| depth.ready < returned) {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }
}
