//! One segment's worth of reading a queue: by browsing it, or by consuming it and acknowledging what is durable.

use std::time::{Duration, Instant};

use quorate_core::model::{Backlog, memory_cost};
use quorate_engine::failpoints;
use quorate_proto::v1::{Depth, Manifest};
use tokio::time::timeout;

use super::Attempt;
use super::transcript::Transcript;
use crate::amqp::{Channel, method};
use crate::fault::{Fault, Result};
use crate::node::Observation;
use crate::stage::SegmentWriter;

const CHUNK_BYTES: usize = 256 << 10;
const MAX_WINDOW_BYTES: u64 = 64 << 20;
const MAX_PREFETCH: u64 = 8000;
/// After so long without a delivery, the queue is asked whether the rest has expired.
const IDLE: Duration = Duration::from_millis(50);

pub(super) struct Intake<'a> {
    pub attempt: &'a Attempt<'a>,
    pub channel: Channel,
    pub writer: SegmentWriter,
    pub transcript: Transcript<'a>,
}

/// When a consumer acknowledges next.
struct Pace {
    /// It does so after half a window of messages or of bytes.
    messages: u64,
    bytes: u64,
    /// Or after this long, well inside the broker's `consumer_timeout`.
    patience: Duration,
    /// The counts and the time at the last acknowledgement.
    last: (u64, u64, Instant),
}

impl Intake<'_> {
    /// Leaves the queue as it was. None at the first message with a TTL, which could expire from the queue later on and
    /// be both dead-lettered and staged. None too unless it read as many messages as a consumer would get.
    pub async fn browse(mut self, depth: Depth) -> Result<Option<Manifest>> {
        while self.transcript.add(&self.channel.input.next().await.map_err(Fault::lasting)?)? {
            if self.transcript.manifest.expiring {
                return Ok(None);
            }
            self.stage_if_full().await?;
        }
        if self.transcript.messages != depth.ready {
            return Ok(None);
        }
        let manifest = self.stage(true).await?;
        Ok(Some(Manifest { held: self.transcript.messages, ..manifest }))
    }

    /// Takes what the queue holds now.
    pub async fn consume(mut self, depth: Depth, seen: &Observation) -> Result<Manifest> {
        let window = (self.attempt.task.memory_budget / 4).min(MAX_WINDOW_BYTES);
        let prefetch = (window / memory_cost(1, depth.ready_bytes / depth.ready)).clamp(2, MAX_PREFETCH);
        self.channel.call(&method::prefetch(prefetch as u16)).await?;
        let consume = method::consume(&self.attempt.plan.queue, seen.is_classic());
        self.channel.call(&consume).await.map_err(Fault::lasting)?;

        let mut pace = Pace {
            messages: prefetch / 2,
            bytes: window / 2,
            patience: seen.consumer_timeout_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms / 4)),
            last: (0, self.transcript.manifest.bytes, Instant::now()),
        };
        while self.transcript.messages < depth.ready && self.more_comes().await? {
            self.take_frame(&mut pace).await?;
        }
        self.channel.send(&method::cancel()).await?;
        while self.take_frame(&mut pace).await? {}

        let manifest = self.acknowledge(&mut pace).await?;
        self.channel.close().await?;
        Ok(manifest)
    }

    async fn more_comes(&mut self) -> Result<bool> {
        while !self.channel.input.has_frame()? {
            if let Ok(ready) = timeout(IDLE, self.channel.input.ready()).await {
                ready?;
                break;
            }
            let Attempt { task, plan, .. } = self.attempt;
            let depth = self.attempt.probe().observe(&task.vhost, &plan.queue).await?.depth()?.unwrap_or_default();
            // Deliveries still on their way arrive before the answer to the cancel.
            if depth.ready == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// False at the answer to the cancel.
    async fn take_frame(&mut self, pace: &mut Pace) -> Result<bool> {
        let before = self.transcript.messages;
        if !self.transcript.add(&self.channel.input.next().await.map_err(Fault::lasting)?)? {
            return Ok(false);
        }
        let (messages, bytes, at) = pace.last;
        let due = self.transcript.messages > before
            && (self.transcript.messages - messages >= pace.messages
                || self.transcript.manifest.bytes - bytes >= pace.bytes
                || at.elapsed() > pace.patience);
        if due { self.acknowledge(pace).await.map(drop) } else { self.stage_if_full().await }?;
        Ok(true)
    }

    async fn acknowledge(&mut self, pace: &mut Pace) -> Result<Manifest> {
        let messages = self.transcript.messages;
        self.writer.announce_acknowledgement(messages);
        let manifest = self.stage(true).await?;
        if messages > pace.last.0 {
            self.channel.send(&method::acknowledge_up_to(messages)).await?;
            failpoints::crash_at("agent.drain.acknowledged");
        }
        pace.last = (messages, manifest.bytes, Instant::now());
        Ok(manifest)
    }

    async fn stage_if_full(&mut self) -> Result<()> {
        if self.transcript.frames.len() >= CHUNK_BYTES {
            self.stage(false).await?;
        }
        Ok(())
    }

    async fn stage(&mut self, sync: bool) -> Result<Manifest> {
        let Transcript { frames, messages, manifest, .. } = &mut self.transcript;
        let manifest = self.writer.append(frames, *messages, manifest, sync).await?;
        frames.clear();
        self.attempt.progress.send_replace(manifest.messages());
        failpoints::crash_at("agent.drain.chunk");
        if sync {
            failpoints::crash_at("agent.drain.synced");
        }
        Ok(manifest)
    }
}
