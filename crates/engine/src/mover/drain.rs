//! Copies a queue to its stage, going on from wherever an earlier try got.

use futures::future::try_join;
use quorate_core::model::Backlog;
use quorate_core::task::{Handling, Identity};
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Depth, Manifest, StepOutcome};

use super::attempt::Attempt;
use super::intake::{Intake, Pace};
use super::plug;
use crate::broker::Look;
use crate::failpoints;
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

pub async fn drain(attempt: &Attempt<'_>) -> Result<Kind> {
    let task = attempt.task;
    if task.is_swapped() && task.manifest.expiring && task.handling == Handling::Replace {
        plug::unplug(attempt).await?;
    }
    let resumed = resume(attempt).await?;
    if let Some(label) = task.unsigned_label(&resumed.seen, resumed.identity) {
        attempt.broker.label(attempt.at, &label, false).await?;
    }
    if task.is_restoring() && resumed.staged.messages() == 0 && task.is_untouched(&resumed.seen, resumed.identity) {
        return attempt.done(StepOutcome { manifest: Some(resumed.staged), untouched: true, ..StepOutcome::default() });
    }
    let manifest = match task.backlog(&resumed.seen, resumed.identity)? {
        Some(depth) => copy(attempt, resumed, depth).await?,
        None => resumed.staged,
    };
    task.require_order_kept(&manifest)?;
    let expired = match task.is_short(manifest.messages()) {
        true => task.account(manifest.messages(), &attempt.broker.expired_messages().await?)?,
        false => 0,
    };
    failpoints::crash_at("agent.drain.end");
    attempt.done(StepOutcome { manifest: Some(manifest), expired, ..StepOutcome::default() })
}

async fn resume(attempt: &Attempt<'_>) -> Result<Resumed> {
    let Attempt { task, stage, .. } = attempt;
    let tried = task.is_repeat() || task.is_restoring() || task.handling == Handling::InPlace;
    let known = task.manifest.segments.last();
    let ledger = Some(task.drain_ledger(known.map_or(0, |segment| segment.number)));
    let look = if tried || known.is_some() { attempt.look_with_bindings(true) } else { attempt.look(false) };
    let seen = attempt.observe(Look { barrier: tried, ledger, ..look }).await?;
    task.require_no_rival(&seen)?;
    let identity = task.identify(&seen, &task.manifest);
    if task.is_restoring() && task.is_intact(&seen, identity)? {
        return Ok(Resumed { staged: Manifest::default(), number: 0, seen, identity });
    }
    // A scan reads the whole stage. It is spared where the journal is known to be the last word.
    let applied = seen.ledger.filter(|ledger| ledger.exact).map(|ledger| ledger.position);
    let may_have_grown = task.unsigned_label(&seen, identity).is_some() || task.may_have_been_replaced(&seen, identity);
    if !tried && !may_have_grown && known.is_none_or(|segment| applied == Some(segment.messages)) {
        let number = known.map_or(0, |segment| segment.number + 1);
        return Ok(Resumed { staged: task.manifest.clone(), number, seen, identity });
    }

    let scan = stage.scan().await?;
    let needed = known.filter(|_| task.manifest.messages() > 0).map(|segment| segment.number);
    if scan.last.as_ref().map(|chunk| chunk.segment) < needed {
        return Err(Fault::unavailable("the stage is damaged: no copy of its last segment is left"));
    }
    let number = scan.next_segment;
    let Some(last) = &scan.last else { return Ok(Resumed { staged: Manifest::default(), number, seen, identity }) };
    let ledger = Some(task.drain_ledger(last.segment));
    // That try may have run beside another node, which then has its ledger.
    let seen = attempt.observe(Look { barrier: true, ledger, ..attempt.look_with_bindings(false) }).await?;
    let identity = task.identify(&seen, last.manifest.as_ref().unwrap_or(&task.manifest));
    let staged = task.settle(last, &seen, identity)?;
    tracing::info!(staged = staged.messages(), "resuming the drain");
    if staged.segments.last().is_some_and(|segment| segment.messages > 0) {
        stage.secure(&scan).await?;
    }
    stage.trim(last).await?;
    let in_queue = staged.segments.last().is_some_and(|segment| segment.nodes.is_empty());
    if let Some(temporary) = stage.temporary.as_ref().filter(|_| in_queue && staged.messages() == 0 && known.is_none())
    {
        temporary.purge().await?;
    }
    Ok(Resumed { staged, number, seen, identity })
}

async fn copy(attempt: &Attempt<'_>, resumed: Resumed, depth: Depth) -> Result<Manifest> {
    let Attempt { task, broker, at, .. } = *attempt;
    let Resumed { mut staged, mut number, ref seen, identity } = resumed;
    if depth.unacknowledged > 0 {
        return Err(Fault::unavailable("the queue has unacknowledged messages: waiting for their return"));
    }
    match identity {
        Identity::Source { first_segment } => {
            let label = task.source_label(first_segment);
            if !staged.labelled || seen.label != label {
                broker.label(at, &label, false).await?;
            }
            number = number.max(if staged.labelled { first_segment } else { 0 });
        }
        _ => {
            // A queue that crashed has lost its label, and may be the one that was read before.
            staged.possibly_repeated += if task.is_swapped() { 0 } else { staged.messages().min(depth.ready) };
            broker.label(at, &task.source_label(number), false).await?;
        }
    }
    (staged.labelled, staged.held) = (true, 0);
    if staged.messages() == 0 && task.can_browse(seen, attempt.stage.node) {
        let (reader, writer) = try_join(broker.browse(at), writer(attempt, number, depth)).await?;
        if let Some(manifest) = Intake::new(attempt, writer, staged.clone(), depth).browse(reader).await? {
            return Ok(manifest);
        }
        number += 1;
    }
    let pace = Pace::new(task.memory_budget, task.average_body_bytes(depth), seen.consumer_timeout_ms);
    // A consumer is given messages at once, which a writer that failed would leave marked as redelivered.
    let writer = writer(attempt, number, depth).await?;
    let consumer = broker.consume(at, pace.prefetch, &task.drain_ledger(number)).await?;
    Intake::new(attempt, writer, staged, depth).consume(consumer, pace).await
}

async fn writer<'a>(Attempt { task, stage, .. }: &Attempt<'a>, number: u32, depth: Depth) -> Result<SegmentWriter<'a>> {
    if let Some(temporary) = stage.temporary.as_ref().filter(|_| task.prefers_queue()) {
        match SegmentWriter::in_queue(temporary, number).await {
            Err(Fault::Refused(_)) if task.is_restoring() || task.nodes.len() == 1 => {}
            writer => return writer,
        }
    }
    let others = || task.nodes.iter().filter(|&node| node != stage.node);
    let peer = others().find(|&node| *node == task.plan.peer_node).or(others().next());
    SegmentWriter::in_spools(stage, number, peer.map(String::as_str), depth.bytes()).await
}
