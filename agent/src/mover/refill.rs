//! Publishes a stage into its queue, in two steps.
//!
//! The refill publishes as much as can go in with nothing expiring. Only a queue's head expires, so a plug without a
//! TTL goes first when messages carry one. The release takes the plug out and publishes any rest.

use std::ops::Range;
use std::time::Duration;

use quorate_core::model::Backlog;
use quorate_engine::failpoints;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Binding, Repeat, StepOutcome};

use super::Attempt;
use crate::amqp::{Channel, Ledger, Opening, Properties, Publisher, Window, method, write_content};
use crate::fault::{Fault, Result};
use crate::node::TakeOver;
use crate::stage::StageReader;

const PLUG: &str = "x-quorate-plug";
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const HEAD_PATIENCE: Duration = Duration::from_secs(5);

/// How far earlier tries got.
enum Position {
    Exact {
        published: u64,
        depth: u64,
    },
    /// The journal has to say what may be repeated before anything is, or a later crash would hide it.
    Unknown(Repeat),
}

impl Attempt<'_> {
    fn is_late(&self) -> bool {
        self.plan.refill_late && !self.task.restoring
    }

    /// How many messages the refill publishes, and whether a plug goes before them.
    fn exact_part(&self) -> (u64, bool) {
        if self.target.message_ttl {
            return (0, false);
        }
        if self.is_late() {
            // They can be marked only while clients are out.
            return (if self.manifest.expiring { 0 } else { self.redelivered().into() }, false);
        }
        let messages = self.manifest.messages();
        let room = self.target.max_length.filter(|_| self.manifest.expiring).map(|limit| limit.saturating_sub(1));
        let messages = messages.min(room.unwrap_or(messages));
        (messages, self.manifest.expiring && messages > 0)
    }

    pub(super) async fn refill(&self) -> Result<Kind> {
        let (end, plugged) = self.exact_part();
        let is_in_use = self.is_in_place() || (self.plan.group != 0 && self.task.released);
        if is_in_use || end == 0 {
            let position_known = self.task.position_known || !(is_in_use || self.task.released);
            return self.done(StepOutcome { confirmed: self.task.confirmed, position_known, ..StepOutcome::default() });
        }
        let (start, depth) = match self.position(plugged, end).await? {
            Position::Exact { published, depth } => (published, depth),
            Position::Unknown(repeat) => return Ok(Kind::Repeating(repeat)),
        };
        // A queue that someone has bound to dead letters never stays empty, and no plug could be sure to be its head.
        let needs_empty_queue = start == 0 && (plugged || depth > 0);
        if needs_empty_queue && !self.has_unplanned_bindings(&self.observe(self.with_bindings(false)).await?) {
            match depth {
                0 => self.plug().await?,
                _ if plugged && self.task.resumed && self.may_be_plugged().await? => {}
                _ => return Err(Fault::Stale(format!("{depth} messages arrived after the swap"))),
            }
        }
        self.publish(start..end, self.puts_back()).await?;
        failpoints::crash_at("agent.refill.end");

        // Once the plug is out, expiry could explain any count.
        if plugged {
            let seen = self.observe(self.with_bindings(false)).await?;
            let found = self.filled_depth(&seen)?.messages().saturating_sub(1);
            if end.saturating_sub(found) > self.tolerated(end) && self.is_sealed(&seen) {
                return Err(Fault::Lost(format!("{end} messages were confirmed, but the new queue holds {found}")));
            }
        }
        if self.is_late() {
            self.mark_redelivered().await?;
        }
        self.done(StepOutcome { confirmed: end.max(start), position_known: true, ..StepOutcome::default() })
    }

    pub(super) async fn release(&self) -> Result<Kind> {
        if self.exact_part().1 {
            self.unplug().await?;
        }
        let end = self.manifest.messages();
        if self.task.confirmed < end {
            match self.position(false, end).await? {
                // The checks on size and user_id were made in the drain, and nothing can be refused any more.
                Position::Exact { published, .. } => self.publish(published..end, true).await?,
                Position::Unknown(repeat) => return Ok(Kind::Repeating(repeat)),
            }
            // The broker confirms what it routed to a queue that was deleted, and no audit follows a late release.
            self.filled_depth(&self.observe(self.request(false)).await?)?;
        }
        if !self.is_late() {
            self.mark_redelivered().await?;
        }
        failpoints::crash_at("agent.release.end");
        self.done(StepOutcome { confirmed: end, ..StepOutcome::default() })
    }

    /// The broker's count of confirms outlives the agent. When it is lost with its node, the depth can stand in for it,
    /// if nothing else has added to the queue or taken from it.
    async fn position(&self, plugged: bool, end: u64) -> Result<Position> {
        let may_be_elsewhere = !self.task.position_known || self.stage.node != self.plan.target_node;
        let evict = self.task.resumed || self.may_use_queue();
        let request = if self.task.position_known { self.request(evict) } else { self.with_bindings(true) };
        let seen =
            self.observe(TakeOver { barrier: may_be_elsewhere, ledger: self.refill_ledger(), ..request }).await?;
        let depth = self.filled_depth(&seen)?.messages();
        let confirmed = seen.ledger.map_or(0, |ledger| ledger.position).max(self.task.confirmed);
        if self.task.position_known || seen.ledger.is_some_and(|it| it.exact && it.position >= self.task.confirmed) {
            return Ok(Position::Exact { published: confirmed, depth });
        }
        if !self.is_sealed(&seen) || seen.queue.as_ref().is_some_and(|queue| self.may_have_expired(queue)) {
            return Ok(Position::Unknown(Repeat { position: confirmed, messages: end.saturating_sub(confirmed) }));
        }
        match depth.saturating_sub(plugged.into()) {
            found if found < confirmed => {
                Err(Fault::Lost(format!("{confirmed} messages were confirmed, but the new queue holds {found}")))
            }
            published => Ok(Position::Exact { published, depth }),
        }
    }

    fn refill_ledger(&self) -> String {
        if self.task.label.is_empty() { format!("{}/release", self.task.key) } else { self.task.label.clone() }
    }

    async fn plug(&self) -> Result<()> {
        let mut plug = Vec::new();
        method::write_publish(&mut plug, "", self.plan.queue.as_bytes());
        write_content(&mut plug, PLUG, &[]);
        let mut publisher = Publisher::new(self.channel().await?, Window::WIDE).await?;
        publisher.publish(&plug, 1).await?;
        publisher.settle().await
    }

    pub(super) async fn may_be_plugged(&self) -> Result<bool> {
        self.probe().may_be_plugged(&self.task.vhost, &self.plan.queue, PLUG).await
    }

    pub(super) async fn unplug(&self) -> Result<()> {
        let seen = self.observe(TakeOver { barrier: true, ..self.request(true) }).await?;
        if seen.is_dead() || seen.depth()?.is_none_or(|depth| depth.messages() == 0) || !self.may_be_plugged().await? {
            return Ok(());
        }
        let mut channel = self.channel().await?;
        let head = channel.take(&self.plan.queue, seen.is_classic(), 1, HEAD_PATIENCE).await?;
        let head = head.ok_or_else(|| Fault::Unavailable("the queue's head was not delivered".into()))?;
        if Properties::parse(&head.header)?.has_header(PLUG)? {
            channel.send(&method::acknowledge_up_to(head.tag)).await?;
        }
        channel.close().await?;
        failpoints::crash_at("agent.release.unplugged");
        // A queue that lost its leader just then has the plug back.
        if !seen.is_classic() && self.may_be_plugged().await? {
            return Err(Fault::Unavailable("the plug is still in the queue".into()));
        }
        Ok(())
    }

    /// Resolves once the queue or the fence has been changed from outside. A channel whose queue was replaced can wait
    /// for its confirms for ever.
    async fn interference(&self) -> Fault {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let seen = self.observe(self.request(false)).await;
            if let Err(fault @ (Fault::Lost(_) | Fault::NotFound(_) | Fault::Unfenced)) =
                seen.and_then(|seen| self.filled_depth(&seen))
            {
                return fault;
            }
        }
    }

    async fn publish(&self, positions: Range<u64>, unrestricted: bool) -> Result<()> {
        if positions.is_empty() {
            return Ok(());
        }
        let start = positions.start;
        let ledger = Some(Ledger { name: self.refill_ledger(), start, source: None });
        let mut channel = Channel::open(self.probe(), Opening { ledger, unrestricted, ..self.opening() }).await?;
        if self.manifest.keyed {
            let binding = Binding { source: self.refill_exchange(), ..Binding::default() };
            channel.call(&method::declare_fanout(&binding.source)).await.map_err(Fault::lasting)?;
            channel.call(&method::bind_queue(&self.plan.queue, &binding, true)).await.map_err(Fault::lasting)?;
        }
        let mut publisher = Publisher::new(channel, if self.task.live { Window::NARROW } else { Window::WIDE }).await?;
        let mut stage = StageReader::new(&self.stage, &self.manifest.segments, positions);
        let published = async {
            while let Some(batch) = stage.next().await? {
                publisher.publish(&batch.frames, batch.messages).await?;
                self.progress.send_replace(start + publisher.confirmed());
                failpoints::crash_at("agent.refill.chunk");
            }
            publisher.settle().await
        };
        let outcome = tokio::select! {
            outcome = published => outcome,
            fault = self.interference() => Err(fault),
        };
        self.progress.send_replace(start + publisher.confirmed());
        outcome.map_err(Fault::lasting)?;
        publisher.close().await
    }
}
