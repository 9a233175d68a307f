//! Copies a queue to its stage, going on from wherever an earlier try got.

use quorate_proto::failpoints;
use quorate_proto::v1::{Depth, Manifest, Queue, StepOutcome};

use super::Attempt;
use super::intake::Intake;
use super::position::{self, Source};
use super::transcript::{Limits, Transcript};
use crate::amqp::{Channel, Ledger, Opening};
use crate::fault::{Fault, Result};
use crate::node::{Observation, TakeOver};
use crate::stage::SegmentWriter;

impl Attempt<'_> {
    pub(super) async fn drain(&self) -> Result<StepOutcome> {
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
        let seen = self.observe(TakeOver { barrier: tried, ledger, ..self.request(tried || known.is_some()) }).await?;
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
        let seen = self.observe(TakeOver { ledger: self.ledger(last.segment), ..self.request(false) }).await?;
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

    async fn copy(&self, staged: Manifest, mut number: u32, depth: Depth, seen: &Observation) -> Result<Manifest> {
        if depth.unacknowledged > 0 {
            return Err(Fault::Unavailable("the queue has unacknowledged messages: waiting for their return".into()));
        }
        if self.can_browse(seen) {
            let channel = Channel::browse(self.probe(), self.opening(), &self.plan.queue);
            if let Some(manifest) = self.intake(channel, &staged, number, depth, seen).await?.browse().await? {
                return Ok(manifest);
            }
            number += 1;
        }
        let ledger = Some(Ledger { name: self.ledger(number), start: 0, source: Some(&self.plan.queue) });
        let channel = Channel::open(self.probe(), Opening { ledger, ..self.opening() });
        self.intake(channel, &staged, number, depth, seen).await?.consume(depth, seen).await
    }

    /// A browse occupies the queue's process and takes nothing from it, so it is for backlogs that nothing else changes.
    fn can_browse(&self, seen: &Observation) -> bool {
        let mirrored_here =
            |queue: &Queue| queue.leader == self.stage.node && queue.effective_policy.contains_key("ha-mode");
        self.plan.browsable
            && !(self.puts_back() || self.is_disturbed())
            && seen.queue.as_ref().is_some_and(mirrored_here)
    }

    async fn intake(
        &self,
        channel: impl Future<Output = Result<Channel>>,
        staged: &Manifest,
        number: u32,
        depth: Depth,
        seen: &Observation,
    ) -> Result<Intake<'_>> {
        let (channel, mut writer) = tokio::try_join!(channel, self.writer(number, depth))?;
        writer.begin(depth.ready);
        let user_id = Some(channel.rights.username.clone()).filter(|_| !channel.rights.impersonator);
        let limits = (!self.puts_back()).then_some(Limits { max_message_size: seen.max_message_size, user_id });
        let transcript =
            Transcript::new(&self.plan.queue, self.refill_exchange(), limits, staged.clone(), !seen.is_classic());
        Ok(Intake { attempt: self, channel, writer, transcript })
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
