//! Copies a queue to its stage, going on from wherever an earlier try got.

use quorate_core::model::Backlog;
use quorate_engine::failpoints;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Chunk, Depth, Manifest, Queue, StepOutcome};

use super::Attempt;
use super::evidence::Identity;
use super::intake::Intake;
use super::position::{self, Source};
use super::transcript::{Limits, Transcript};
use crate::amqp::{Channel, Ledger, Opening};
use crate::fault::{Fault, Result};
use crate::node::{Observation, TakeOver};
use crate::stage::SegmentWriter;

/// What earlier tries left.
struct Resumed {
    /// What they staged for good.
    staged: Manifest,
    /// A free segment number.
    number: u32,
    seen: Observation,
    identity: Identity,
}

impl Attempt<'_> {
    pub(super) async fn drain(&self) -> Result<Kind> {
        if self.task.swapped && self.manifest.expiring && !self.task.in_place {
            self.unplug().await?;
        }
        let resumed = self.resume().await?;
        if self.task.restoring && resumed.staged.messages() == 0 && self.is_untouched(&resumed) {
            return self.done(StepOutcome {
                manifest: Some(resumed.staged),
                untouched: true,
                ..StepOutcome::default()
            });
        }
        let manifest = match self.backlog(&resumed)? {
            Some(depth) => self.copy(resumed, depth).await?,
            None => resumed.staged,
        };
        let expired = self.account(manifest.messages()).await?;
        failpoints::crash_at("agent.drain.end");
        self.done(StepOutcome { manifest: Some(manifest), expired, ..StepOutcome::default() })
    }

    /// What the queue holds, if that is for this drain to take.
    fn backlog(&self, Resumed { seen, identity, .. }: &Resumed) -> Result<Option<Depth>> {
        // The swap keeps a queue that an earlier try of it made, and replaces one that died in the making.
        let is_unjournalled = *identity == Identity::Target && seen.label != self.task.label;
        if self.task.in_place || (is_unjournalled && self.has_target_type(seen)) || self.is_stillborn(seen) {
            return Ok(None);
        }
        // Before the fence, a queue that a client has begun to consume is left to it.
        Ok(seen.depth()?.filter(|depth| depth.messages() > 0 && !(self.task.live && depth.unacknowledged > 0)))
    }

    /// A queue in a group has to be emptied even so, or it could expire messages into one that is being swapped.
    fn is_untouched(&self, Resumed { seen, identity, .. }: &Resumed) -> bool {
        let swap_was_tried = !self.manifest.segments.is_empty() || self.plan.messages == 0;
        match &seen.queue {
            _ if self.task.swapped => false,
            _ if self.task.live => true,
            Some(queue) => self.plan.group == 0 && *identity != Identity::Target && queue.r#type == self.source.r#type,
            None => !swap_was_tried,
        }
    }

    async fn resume(&self) -> Result<Resumed> {
        let tried = self.task.resumed || self.task.restoring || self.task.in_place;
        let known = self.manifest.segments.last();
        let ledger = self.ledger(known.map_or(0, |segment| segment.number));
        let request = if tried || known.is_some() { self.with_bindings(true) } else { self.request(false) };
        let seen = self.observe(TakeOver { barrier: tried, ledger, ..request }).await?;
        let identity = self.identify(&seen, self.manifest);
        if self.task.restoring && !self.is_disturbed(&seen) && self.is_intact(&seen, identity)? {
            return Ok(Resumed { staged: Manifest::default(), number: 0, seen, identity });
        }
        // A scan reads the whole stage. It is spared where the journal is known to be the last word.
        let applied = seen.ledger.filter(|ledger| ledger.exact).map(|ledger| ledger.position);
        if !tried && known.is_none_or(|segment| applied == Some(segment.messages)) {
            let number = known.map_or(0, |segment| segment.number + 1);
            return Ok(Resumed { staged: self.manifest.clone(), number, seen, identity });
        }

        let scan = self.stage.scan(self.may_use_queue()).await?;
        if scan.last.as_ref().map(|chunk| chunk.segment) < known.map(|segment| segment.number) {
            return Err(Fault::Unavailable("the stage is damaged: no copy of its last segment is left".into()));
        }
        let number = scan.next_segment;
        let Some(last) = scan.last else { return Ok(Resumed { staged: Manifest::default(), number, seen, identity }) };
        let seen = self.observe(TakeOver { ledger: self.ledger(last.segment), ..self.with_bindings(false) }).await?;
        let identity = self.identify(&seen, last.manifest.as_ref().unwrap_or(self.manifest));
        let staged = self.settle(&last, &seen, identity)?;
        tracing::info!(staged = staged.messages(), "resuming the drain");
        self.stage.trim(&last).await?;
        let in_queue = staged.segments.last().is_some_and(|segment| segment.nodes.is_empty());
        if in_queue && staged.messages() == 0 && known.is_none() {
            self.stage.temporary.purge().await?;
        }
        Ok(Resumed { staged, number, seen, identity })
    }

    /// Where nothing can arrive, a source as deep as it was has lost nothing, whatever a lost agent staged.
    fn is_intact(&self, seen: &Observation, identity: Identity) -> Result<bool> {
        let is_original = match identity {
            Identity::Source { first_segment } => first_segment == 0,
            Identity::Stranger => self.manifest.segments.is_empty() && self.has_target_type(seen),
            Identity::Missing | Identity::Target => false,
        };
        Ok(is_original && !self.task.swapped && seen.depth()?.is_some_and(|it| it.messages() >= self.task.expected))
    }

    /// What was staged counts in full unless the queue that it came from is still there to have got some back.
    fn settle(&self, last: &Chunk, seen: &Observation, identity: Identity) -> Result<Manifest> {
        let is_its_source = matches!(identity, Identity::Source { first_segment } if first_segment <= last.segment);
        if !is_its_source && self.manifest.segments.last().is_some_and(|known| known.number == last.segment) {
            return Ok(self.manifest.clone());
        }
        let source = Source {
            depth: if is_its_source { seen.depth()?.map(|depth| depth.messages()) } else { None },
            ledger: seen.ledger,
            disturbed: self.is_disturbed(seen),
            message_ttl: self.source.message_ttl,
        };
        Ok(position::settle(last, source))
    }

    /// Whether anything but this drain and expiry may have changed the source's depth.
    fn is_disturbed(&self, seen: &Observation) -> bool {
        self.plan.group != 0
            || self.plan.drain_early
            || self.task.live
            || self.task.breached
            || self.has_unplanned_bindings(seen)
    }

    fn ledger(&self, segment: u32) -> String {
        format!("{}/drain/{segment}", self.task.key)
    }

    async fn writer(&self, number: u32, depth: Depth) -> Result<SegmentWriter> {
        // A refused move prefers the queue, since a full spool disk may be why it was refused.
        if self.may_use_queue() {
            match self.stage.queue_writer(number, &self.mover.labels).await {
                Err(Fault::Refused(_)) if self.task.restoring => {}
                writer => return writer,
            }
        }
        let others = || self.task.nodes.iter().filter(|&node| node != self.stage.node);
        let peer = others().find(|&node| *node == self.plan.peer_node).or(others().next());
        self.stage.spool_writer(number, peer.map(String::as_str), depth.bytes()).await
    }

    async fn copy(&self, resumed: Resumed, depth: Depth) -> Result<Manifest> {
        let Resumed { mut staged, mut number, ref seen, identity } = resumed;
        if depth.unacknowledged > 0 {
            return Err(Fault::Unavailable("the queue has unacknowledged messages: waiting for their return".into()));
        }
        match identity {
            Identity::Source { first_segment } if staged.labelled => number = number.max(first_segment),
            Identity::Source { first_segment } => self.label_as_source(first_segment).await?,
            _ => {
                // A queue that crashed has lost its label, and may be the one that was read before.
                staged.possibly_repeated += if self.task.swapped { 0 } else { staged.messages().min(depth.ready) };
                self.label_as_source(number).await?;
            }
        }
        (staged.labelled, staged.held) = (true, 0);
        if staged.messages() == 0 && self.can_browse(seen) {
            let channel = Channel::browse(self.probe(), self.opening(), &self.plan.queue);
            if let Some(manifest) = self.intake(channel, &staged, number, depth, seen).await?.browse(depth).await? {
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
            && !(self.puts_back() || self.is_disturbed(seen))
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
