//! One segment's worth of reading a queue: by browsing it, or by consuming it and acknowledging what is durable.

use std::time::Duration;

use bytes::Bytes;
use quorate_core::model::{Backlog, memory_cost};
use quorate_core::{Fault, Result};
use quorate_proto::v1::{Depth, Manifest};
use tokio::time::{Instant, timeout};

use super::attempt::Attempt;
use crate::broker::{Batch, Consumer, Reader};
use crate::failpoints;
use crate::stage::SegmentWriter;

const CHUNK_BYTES: usize = 192 << 10;
const MAX_WINDOW_BYTES: u64 = 64 << 20;
const MAX_PREFETCH: u64 = 8000;
/// For messages of unknown size.
const BLIND_PREFETCH: u64 = 256;
/// After so long without a delivery, the queue is asked whether the rest has expired.
const IDLE: Duration = Duration::from_millis(50);

pub struct Intake<'a> {
    attempt: &'a Attempt<'a>,
    writer: SegmentWriter<'a>,
    /// What the queue held at the start.
    ready: u64,
    /// Not yet staged.
    pieces: Vec<Bytes>,
    /// The segment's whole messages.
    messages: u64,
    /// The earlier segments, and sums that include this one.
    manifest: Manifest,
}

/// When a consumer acknowledges: after half a window of messages or of bytes, and well inside `consumer_timeout`.
pub struct Pace {
    pub prefetch: u16,
    window_bytes: u64,
    patience: Duration,
    /// Since the last acknowledgement.
    messages: u64,
    bytes: u64,
    since: Instant,
}

impl Pace {
    pub fn new(memory_budget: u64, body_bytes: Option<u64>, consumer_timeout_ms: Option<u64>) -> Self {
        let window_bytes = (memory_budget / 4).min(MAX_WINDOW_BYTES);
        let most = if body_bytes.is_some() { MAX_PREFETCH } else { BLIND_PREFETCH };
        let prefetch = (window_bytes / memory_cost(1, body_bytes.unwrap_or(0))).clamp(2, most);
        let patience = consumer_timeout_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms / 4));
        Self { prefetch: prefetch as u16, window_bytes, patience, messages: 0, bytes: 0, since: Instant::now() }
    }

    fn is_due_after(&mut self, batch: &Batch) -> bool {
        (self.messages, self.bytes) = (self.messages + batch.messages, self.bytes + batch.body_bytes);
        let is_half_full = self.messages >= u64::from(self.prefetch / 2) || self.bytes >= self.window_bytes / 2;
        batch.messages > 0 && (is_half_full || self.since.elapsed() > self.patience)
    }
}

impl<'a> Intake<'a> {
    pub fn new(attempt: &'a Attempt<'a>, mut writer: SegmentWriter<'a>, staged: Manifest, depth: Depth) -> Self {
        writer.begin(depth.ready);
        Self { attempt, writer, ready: depth.ready, pieces: Vec::new(), messages: 0, manifest: staged }
    }

    /// Leaves the queue as it was. None at the first message with a deadline, which could expire from the queue later
    /// on and be both dead-lettered and staged. None too unless it read as many messages as a consumer would get.
    pub async fn browse(mut self, mut reader: Box<dyn Reader>) -> Result<Option<Manifest>> {
        while let Some(batch) = reader.next().await? {
            self.add(batch);
            if self.manifest.expiring {
                return Ok(None);
            }
            self.stage_if_full().await?;
        }
        if self.messages != self.ready {
            return Ok(None);
        }
        let manifest = self.stage(true).await?;
        Ok(Some(Manifest { held: self.messages, ..manifest }))
    }

    /// Takes what the queue holds now.
    pub async fn consume(mut self, mut consumer: Box<dyn Consumer>, mut pace: Pace) -> Result<Manifest> {
        while self.messages < self.ready {
            match timeout(IDLE, consumer.next()).await {
                Ok(batch) => {
                    let batch = batch?.ok_or_else(|| Fault::unavailable("the broker ended the consumer"))?;
                    self.take(batch, &mut *consumer, &mut pace).await?;
                }
                // Deliveries that are still on their way arrive before the end.
                Err(_) if is_exhausted(self.attempt).await? => break,
                Err(_) => {}
            }
        }
        consumer.cancel().await?;
        while let Some(batch) = consumer.next().await? {
            self.take(batch, &mut *consumer, &mut pace).await?;
        }
        let manifest = self.acknowledge(&mut *consumer, &mut pace).await?;
        consumer.close().await.map(|()| manifest)
    }

    fn add(&mut self, batch: Batch) {
        let manifest = &mut self.manifest;
        if let Some(deadline) = batch.earliest_deadline_ms {
            // Earlier segments of the first stored format may have TTLs of unknown length.
            if manifest.expiring && manifest.earliest_deadline_ms.is_none() {
                manifest.shortest_ttl_ms.get_or_insert(0);
            }
            manifest.expiring = true;
            manifest.earliest_deadline_ms = Some(deadline.min(manifest.earliest_deadline_ms.unwrap_or(deadline)));
        }
        manifest.has_high_priority |= batch.has_high_priority;
        manifest.has_normal_priority |= batch.has_normal_priority;
        // A later try would find the marks that an earlier one left.
        let is_first = !self.attempt.task.is_repeat() && !self.attempt.task.is_restoring();
        if is_first && manifest.messages() == 0 && manifest.redelivered == self.messages {
            manifest.redelivered += batch.redelivered;
        }
        manifest.bytes += batch.body_bytes;
        self.messages += batch.messages;
        self.pieces.push(batch.pieces);
    }

    async fn take(&mut self, batch: Batch, consumer: &mut dyn Consumer, pace: &mut Pace) -> Result<()> {
        let is_due = pace.is_due_after(&batch);
        self.add(batch);
        if is_due { self.acknowledge(consumer, pace).await.map(drop) } else { self.stage_if_full().await }
    }

    async fn acknowledge(&mut self, consumer: &mut dyn Consumer, pace: &mut Pace) -> Result<Manifest> {
        self.writer.announce_acknowledgement(self.messages);
        let manifest = self.stage(true).await?;
        if pace.messages > 0 {
            consumer.acknowledge(self.messages).await?;
            failpoints::crash_at("agent.drain.acknowledged");
        }
        (pace.messages, pace.bytes, pace.since) = (0, 0, Instant::now());
        Ok(manifest)
    }

    async fn stage_if_full(&mut self) -> Result<()> {
        if self.pieces.iter().map(Bytes::len).sum::<usize>() >= CHUNK_BYTES {
            self.stage(false).await?;
        }
        Ok(())
    }

    async fn stage(&mut self, sync: bool) -> Result<Manifest> {
        let manifest = self.writer.append(&self.pieces, self.messages, &self.manifest, sync).await?;
        self.pieces.clear();
        self.attempt.progress.send_replace(manifest.messages());
        failpoints::crash_at("agent.drain.chunk");
        if sync {
            failpoints::crash_at("agent.drain.synced");
        }
        Ok(manifest)
    }
}

async fn is_exhausted(attempt: &Attempt<'_>) -> Result<bool> {
    Ok(attempt.broker.observe(attempt.look(false)).await?.depth()?.is_none_or(|depth| depth.ready == 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_messages_are_fetched_ahead_unless_they_are_known_to_be_small() {
        let prefetch = |body_bytes| Pace::new(256 << 20, body_bytes, None).prefetch;
        assert_eq!([Some(100), Some(8 << 20), None].map(prefetch), [8000, 7, 256]);
    }
}
