//! Publishes a stage into its queue, in two steps.
//!
//! The refill publishes as much as the queue's depth can vouch for, which needs a queue where nothing expires or
//! arrives. Only a queue's head expires, so a plug without a TTL goes first when messages carry one. The release takes
//! the plug out and publishes any rest, with the broker's ledger as its position.

use std::ops::Range;
use std::time::Duration;

use quorate_proto::failpoints;
use quorate_proto::v1::{Binding, StepOutcome};

use super::Attempt;
use crate::amqp::{Channel, Ledger, Opening, Properties, Publisher, Window, method, write_content};
use crate::fault::{Fault, Result};
use crate::node::{Observation, TakeOver};
use crate::stage::StageReader;

const PLUG: &str = "x-quorate-plug";
const HEAD_PATIENCE: Duration = Duration::from_secs(5);

impl Attempt<'_> {
    /// How many messages the refill publishes, and whether a plug goes before them.
    fn exact_part(&self) -> (u64, bool) {
        let late = self.plan.refill_late && !self.task.restoring;
        if self.target.message_ttl || late {
            return (0, false);
        }
        let messages = self.manifest.messages();
        let room = self.target.max_length.filter(|_| self.manifest.expiring).map(|limit| limit.saturating_sub(1));
        let messages = messages.min(room.unwrap_or(messages));
        (messages, self.manifest.expiring && messages > 0)
    }

    pub(super) async fn refill(&self) -> Result<StepOutcome> {
        let (messages, plugged) = self.exact_part();
        if self.task.live || self.task.breached || messages == 0 {
            return Ok(StepOutcome { confirmed: self.task.confirmed, ..StepOutcome::default() });
        }
        let full = messages + u64::from(plugged);
        let landed = depth(
            &self
                .observe(TakeOver {
                    barrier: self.task.resumed,
                    ..self.request(self.task.resumed || self.may_use_queue())
                })
                .await?,
        )?;
        if landed > 0 && !self.task.resumed {
            return Err(Fault::Stale(format!("{landed} messages arrived after the swap")));
        }

        if landed < full {
            let mut publisher = self.publisher(self.opening()).await?;
            if plugged && landed == 0 {
                let mut plug = Vec::new();
                method::write_publish(&mut plug, "", self.plan.queue.as_bytes());
                write_content(&mut plug, PLUG, &[]);
                publisher.publish(&plug, 1).await?;
                publisher.settle().await?;
            }
            self.publish(&mut publisher, landed.saturating_sub(plugged.into())..messages).await?;
        }
        failpoints::crash_at("agent.refill.end");

        let landed = depth(&self.observe(self.request(false)).await?)?;
        if landed > full || full - landed > self.tolerated(messages) {
            let why = format!("{full} messages were confirmed, but the new queue holds {landed}");
            return Err(Fault::Refused(why));
        }
        Ok(StepOutcome { confirmed: messages, ..StepOutcome::default() })
    }

    pub(super) async fn release(&self) -> Result<StepOutcome> {
        if self.exact_part().1 {
            self.unplug().await?;
        }
        let messages = self.manifest.messages();
        let mut possibly_repeated = 0;
        if self.task.confirmed < messages {
            let name = format!("{}/release", self.task.key);
            let request = TakeOver { ledger: name.clone(), ..self.request(true) };
            let ledger = self.probe().take_over(request).await?.ledger;
            let start = ledger.map_or(0, |ledger| ledger.position).clamp(self.task.confirmed, messages);
            if ledger.map_or(self.task.resumed || self.task.breached, |ledger| !ledger.exact) {
                possibly_repeated = messages - start;
            }
            let ledger = Some(Ledger { name, start, source: None });
            // The checks on size and user_id were made in the drain, and nothing can be refused any more.
            let opening = Opening { ledger, unrestricted: true, ..self.opening() };
            let mut publisher = self.publisher(opening).await?;
            self.publish(&mut publisher, start..messages).await?;
            publisher.close().await?;
        }
        failpoints::crash_at("agent.release.end");
        Ok(StepOutcome { confirmed: messages, possibly_repeated, ..StepOutcome::default() })
    }

    async fn unplug(&self) -> Result<()> {
        let seen = self.probe().take_over(TakeOver { barrier: true, ..self.request(true) }).await?;
        let may_be_plugged = || self.probe().may_be_plugged(&self.task.vhost, &self.plan.queue, PLUG);
        if seen.depth()?.is_none_or(|depth| depth.messages() == 0) || !may_be_plugged().await? {
            return Ok(());
        }
        let mut channel = self.channel().await?;
        let head = channel.consume_one(&self.plan.queue, seen.is_classic(), HEAD_PATIENCE).await?;
        let head = head.ok_or_else(|| Fault::Unavailable("the queue's head was not delivered".into()))?;
        if Properties::parse(&head.header)?.has_header(PLUG)? {
            channel.send(&method::acknowledge_up_to(head.tag)).await?;
        }
        channel.close().await?;
        failpoints::crash_at("agent.release.unplugged");
        // A queue that lost its leader just then has the plug back.
        if !seen.is_classic() && may_be_plugged().await? {
            return Err(Fault::Unavailable("the plug is still in the queue".into()));
        }
        Ok(())
    }

    async fn publisher(&self, opening: Opening<'_>) -> Result<Publisher> {
        let mut channel = Channel::open(self.probe(), opening).await?;
        if self.manifest.keyed {
            let binding = Binding { source: self.refill_exchange(), ..Binding::default() };
            channel.call(&method::declare_fanout(&binding.source)).await.map_err(Fault::lasting)?;
            channel.call(&method::bind_queue(&self.plan.queue, &binding, true)).await.map_err(Fault::lasting)?;
        }
        Publisher::new(channel, if self.task.live { Window::NARROW } else { Window::WIDE }).await
    }

    async fn publish(&self, publisher: &mut Publisher, positions: Range<u64>) -> Result<()> {
        let (start, before) = (positions.start, publisher.confirmed());
        let mut stage = StageReader::new(self.stage, &self.manifest.segments, positions);
        while let Some(batch) = stage.next().await? {
            publisher.publish(&batch.frames, batch.messages).await.map_err(Fault::lasting)?;
            self.progress.send_replace(start + publisher.confirmed() - before);
            failpoints::crash_at("agent.refill.chunk");
        }
        publisher.settle().await.map_err(Fault::lasting)
    }
}

fn depth(seen: &Observation) -> Result<u64> {
    let depth = seen.depth()?.ok_or_else(|| Fault::Stale("the new queue has vanished".into()))?;
    Ok(depth.messages())
}
