//! Copies a queue to its stage, acknowledging as late as the memory budget allows and only what is durable there.

use std::time::{Duration, Instant};

use quorate_proto::v1::{Depth, Manifest, StepOutcome};
use quorate_proto::{failpoints, memory_cost};
use tokio::time::timeout;

use super::position::{self, Source};
use super::transcript::{Limits, Transcript};
use super::{Attempt, Role, lock};
use crate::amqp::{Channel, Ledger, Opening, method};
use crate::fault::{Fault, Result};
use crate::node::{Observation, TakeOver};
use crate::stage::SegmentWriter;

const CHUNK_BYTES: usize = 256 << 10;
const MAX_WINDOW_BYTES: u64 = 64 << 20;
const MAX_PREFETCH: u64 = 8000;
/// After so long without a delivery, the queue is asked whether the rest has expired.
const IDLE: Duration = Duration::from_millis(50);

impl Attempt<'_> {
    pub(super) async fn drain(&self) -> Result<StepOutcome> {
        lock(&self.mover.holds).remove(&self.task.key);
        let (staged, number, seen) = self.resume().await?;
        let depth = seen.depth()?;
        // Before the fence, a queue that a client has begun to consume is left to it.
        let yields = self.task.live && (self.task.restoring || depth.is_none_or(|depth| depth.unacknowledged > 0));
        if self.task.restoring && staged.messages() == 0 && self.is_untouched(&seen) {
            return Ok(StepOutcome { manifest: Some(staged), untouched: true, ..StepOutcome::default() });
        }
        let manifest = match depth {
            Some(depth) if depth.messages() > 0 && !yields => self.copy(staged, number, depth, &seen).await?,
            _ => staged,
        };
        let expired = self.account(manifest.messages()).await?;
        failpoints::crash_at("agent.drain.end");
        Ok(StepOutcome { manifest: Some(manifest), expired, ..StepOutcome::default() })
    }

    /// A queue in a group has to be emptied even so, or it could expire messages into one that is being swapped.
    fn is_untouched(&self, seen: &Observation) -> bool {
        let swap_was_tried = !self.manifest.segments.is_empty() || self.plan.messages == 0;
        match &seen.queue {
            _ if self.task.live => true,
            Some(_) => self.plan.group == 0 && self.is_original(seen),
            None => !swap_was_tried,
        }
    }

    /// What earlier attempts staged for good, a free segment number, and the source as they left it.
    async fn resume(&self) -> Result<(Manifest, u32, Observation)> {
        let tried = self.task.resumed || self.task.restoring;
        let known = self.manifest.segments.last();
        let ledger = self.ledger(known.map_or(0, |segment| segment.number));
        let seen = self.observe(TakeOver { barrier: tried, ledger, ..self.after(&[Role::Source, Role::Work]) }).await?;
        // Where nothing can arrive, a source as deep as it was has lost nothing, whatever a lost agent staged.
        let intact =
            self.is_original(&seen) && seen.depth()?.is_some_and(|depth| depth.messages() >= self.task.expected);
        if self.task.restoring && intact && !self.is_disturbed() {
            return Ok((Manifest::default(), 0, seen));
        }
        // A scan reads the whole stage. It is spared where the journal is known to be the last word.
        let applied = seen.ledger.filter(|ledger| ledger.exact).map(|ledger| ledger.position);
        if !tried && known.is_none_or(|segment| applied == Some(segment.messages)) {
            return Ok((self.manifest.clone(), known.map_or(0, |segment| segment.number + 1), seen));
        }

        let scan = self.stage.scan(self.may_use_queue()).await?;
        if scan.last.as_ref().map(|chunk| chunk.segment) < known.map(|segment| segment.number) {
            return Err(Fault::Unavailable("the stage is damaged: no copy of its last segment is left".into()));
        }
        let Some(last) = scan.last else { return Ok((Manifest::default(), scan.next_segment, seen)) };
        let seen = self.observe(TakeOver { ledger: self.ledger(last.segment), ..self.after(&[]) }).await?;
        let source = Source {
            depth: seen.depth()?.filter(|_| self.is_original(&seen)).map(|depth| depth.messages()),
            ledger: seen.ledger,
            disturbed: self.is_disturbed(),
            message_ttl: self.source.message_ttl,
        };
        let staged = position::settle(&last, source);
        tracing::info!(staged = staged.messages(), left = source.depth, "resuming the drain");
        Ok((staged, scan.next_segment, seen))
    }

    fn is_original(&self, seen: &Observation) -> bool {
        seen.queue.as_ref().is_some_and(|queue| queue.r#type == self.source.r#type)
    }

    /// Whether anything but this drain and expiry may have changed the source's depth.
    fn is_disturbed(&self) -> bool {
        self.plan.group != 0 || self.plan.drain_early || self.task.live || self.task.breached
    }

    fn ledger(&self, segment: u32) -> String {
        format!("{}/drain/{segment}", self.task.key)
    }

    async fn writer(&self, number: u32, depth: Depth) -> Result<SegmentWriter> {
        // A refused move prefers the queue, since a full spool disk may be why it was refused.
        if self.may_use_queue() {
            match self.stage.queue_writer(number).await {
                Err(Fault::Refused(_)) if self.task.restoring => {}
                writer => return writer,
            }
        }
        let others = || self.task.nodes.iter().filter(|&node| node != self.stage.node);
        let peer = others().find(|&node| *node == self.plan.peer_node).or(others().next());
        self.stage.spool_writer(number, peer.map(String::as_str), depth.bytes()).await
    }

    async fn copy(&self, staged: Manifest, number: u32, depth: Depth, seen: &Observation) -> Result<Manifest> {
        if depth.unacknowledged > 0 {
            return Err(Fault::Unavailable("the queue has unacknowledged messages: waiting for their return".into()));
        }
        let ledger = Some(Ledger { name: self.ledger(number), start: 0, source: Some(&self.plan.queue) });
        let opening = Channel::open(self.probe(), Opening { ledger, ..self.opening(Role::Source) });
        let (mut channel, mut writer) = tokio::try_join!(opening, self.writer(number, depth))?;
        writer.begin(depth.ready);

        // A quorum queue would push its whole backlog into the channel's memory.
        let classic = seen.queue.as_ref().is_some_and(|queue| queue.r#type == "classic");
        let holding = self.plan.within_budget && classic && !self.puts_back() && !self.task.live;
        let window = (self.task.memory_budget / 4).min(MAX_WINDOW_BYTES);
        let prefetch = (window / memory_cost(1, depth.ready_bytes / depth.ready)).clamp(2, MAX_PREFETCH);
        channel.call(&method::prefetch(if holding { 0 } else { prefetch as u16 })).await?;
        channel.call(&method::consume(&self.plan.queue, classic)).await.map_err(Fault::lasting)?;

        let user_id = Some(channel.rights.username.clone()).filter(|_| !channel.rights.impersonator);
        let limits = (!self.puts_back()).then_some(Limits { max_message_size: seen.max_message_size, user_id });
        let drain = Drain {
            attempt: self,
            channel,
            writer,
            earlier: staged.messages(),
            acknowledged: Mark { messages: 0, bytes: staged.bytes, at: Instant::now() },
            transcript: Transcript::new(&self.plan.queue, self.refill_exchange(), limits, staged, !classic),
            batch: (!holding).then_some((prefetch / 2, window / 2)),
            patience: seen.consumer_timeout_ms.map_or(Duration::MAX, |ms| Duration::from_millis(ms / 4)),
        };
        drain.run(depth.ready).await
    }

    /// Returns how many messages expired. A shortfall counts as expiry only as far as the broker's counters rose.
    async fn account(&self, staged: u64) -> Result<u64> {
        let shortfall = self.task.expected.saturating_sub(staged);
        if shortfall == 0 || self.task.live {
            return Ok(0);
        }
        let counters = self.probe().expired_messages().await?;
        // A node that restarted counts from 0 again.
        let rise = |(node, &now): (&String, &u64)| {
            self.task.expired_messages.get(node).map_or(0, |&then| now.checked_sub(then).unwrap_or(now))
        };
        let expired = counters.iter().map(rise).sum::<u64>().min(shortfall);
        if shortfall - expired <= self.tolerated(self.task.expected) || self.puts_back() {
            return Ok(expired);
        }
        Err(Fault::Refused(format!(
            "it held {} messages at the fence, but {staged} were drained and {expired} expired: \
             find out what purged or deleted it",
            self.task.expected
        )))
    }
}

struct Mark {
    messages: u64,
    bytes: u64,
    at: Instant,
}

/// One segment's worth of consuming.
struct Drain<'a> {
    attempt: &'a Attempt<'a>,
    channel: Channel,
    writer: SegmentWriter,
    transcript: Transcript<'a>,
    /// Messages in earlier segments.
    earlier: u64,
    acknowledged: Mark,
    /// The messages and bytes after which to acknowledge. None to hold them all.
    batch: Option<(u64, u64)>,
    /// How long a delivery may be held, well inside the broker's `consumer_timeout`.
    patience: Duration,
}

impl Drain<'_> {
    async fn run(mut self, depth: u64) -> Result<Manifest> {
        while self.transcript.messages < depth && self.more_comes().await? {
            self.take_frame().await?;
        }
        self.channel.send(&method::cancel()).await?;
        while self.take_frame().await? {}

        // Held messages would expire if a crash gave them back, and be both dead-lettered and staged.
        let holds = self.batch.is_none() && self.acknowledged.messages == 0 && !self.transcript.manifest.expiring;
        if holds {
            let manifest = self.stage(true).await?;
            lock(&self.attempt.mover.holds).insert(self.attempt.task.key.clone(), self.channel);
            Ok(Manifest { held: self.transcript.messages, ..manifest })
        } else {
            let manifest = self.acknowledge().await?;
            self.channel.close().await?;
            Ok(manifest)
        }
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
    async fn take_frame(&mut self) -> Result<bool> {
        let before = self.transcript.messages;
        if !self.transcript.add(&self.channel.input.next().await?)? {
            return Ok(false);
        }
        let messages = self.transcript.messages - self.acknowledged.messages;
        let bytes = self.transcript.manifest.bytes - self.acknowledged.bytes;
        let due = self.transcript.messages > before
            && (self.batch.is_some_and(|batch| messages >= batch.0 || bytes >= batch.1)
                || self.acknowledged.at.elapsed() > self.patience);
        if due {
            self.acknowledge().await?;
        } else if self.transcript.frames.len() >= CHUNK_BYTES {
            self.stage(false).await?;
        }
        Ok(true)
    }

    async fn stage(&mut self, sync: bool) -> Result<Manifest> {
        let Transcript { frames, messages, manifest, .. } = &mut self.transcript;
        let manifest = self.writer.append(frames, *messages, manifest, sync).await?;
        frames.clear();
        self.attempt.progress.send_replace(self.earlier + *messages);
        failpoints::crash_at("agent.drain.chunk");
        if sync {
            failpoints::crash_at("agent.drain.synced");
        }
        Ok(manifest)
    }

    async fn acknowledge(&mut self) -> Result<Manifest> {
        let messages = self.transcript.messages;
        self.writer.announce_acknowledgement(messages);
        let manifest = self.stage(true).await?;
        if messages > self.acknowledged.messages {
            self.channel.send(&method::acknowledge_up_to(messages)).await?;
            failpoints::crash_at("agent.drain.acknowledged");
        }
        self.acknowledged = Mark { messages, bytes: manifest.bytes, at: Instant::now() };
        Ok(manifest)
    }
}
