//! Replaces a drained queue, and gives the new one the old one's bindings.

use quorate_core::model::{Backlog, text_argument};
use quorate_core::task::{Disposal, Identity};
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Bindings, StepOutcome};

use super::attempt::Attempt;
use super::bindings::{bind, restore_rings};
use crate::failpoints;

pub async fn swap(attempt: &Attempt<'_>) -> Result<Kind> {
    let task = attempt.task;
    let may_have_run = task.is_repeat() || task.is_restoring() || task.is_swapped();
    let seen = attempt.observe(attempt.look_with_bindings(may_have_run)).await?;
    task.require_no_rival(&seen)?;
    let identity = task.identify(&seen, &task.manifest);
    let unnoted = task.unnoted_bindings(&seen);
    if !unnoted.is_empty() && !task.is_in_place() {
        return Ok(Kind::Bound(Bindings { bindings: unnoted.into_iter().cloned().collect() }));
    }
    let disposal = task.prove(&seen, identity)?;
    require_whole_stage(attempt, disposal, task.may_have_been_replaced(&seen, identity)).await?;
    failpoints::crash_at("agent.swap.proved");

    // Clients may have changed the bindings of a queue that they have been using.
    let is_ready = task.is_in_place() && matches!(identity, Identity::Source { .. } | Identity::Target);
    let made = if is_ready { seen } else { replace(attempt, &seen, disposal, may_have_run).await? };
    let Some(queue) = &made.queue else { return Err(Fault::unavailable("the new queue has vanished")) };
    if !task.is_in_place() {
        task.require_as_planned(&made)?;
    }

    let mut outcome = StepOutcome { queue_type: queue.r#type.clone(), ..StepOutcome::default() };
    // The label also makes the queue durable, which an empty one has to be before its group's dead letters come.
    if task.manifest.messages() > 0 || task.is_in_place() || task.plan.group != 0 {
        let is_fresh = task.is_fresh(&made);
        outcome.label = if is_fresh { task.target_label(rand::random()) } else { made.label.clone() };
        outcome.position_known = is_fresh;
        attempt.broker.label(attempt.at, &outcome.label, is_fresh).await?;
        failpoints::crash_at("agent.swap.labelled");
    }
    if outcome.label != task.label() {
        outcome.possibly_repeated = task.handed_on(queue, attempt.now());
    }
    attempt.done(outcome)
}

/// Fails if the temporary queue holds less of the stage than the journal says, or more.
async fn require_whole_stage(attempt: &Attempt<'_>, disposal: Disposal, may_be_replaced: bool) -> Result<()> {
    let (manifest, Some(temporary)) = (&attempt.task.manifest, attempt.stage.temporary) else { return Ok(()) };
    let is_in_queue = manifest.segments.iter().any(|segment| segment.nodes.is_empty() && segment.messages > 0);
    if disposal == Disposal::Delete && is_in_queue && !temporary.exists().await? {
        return Err(Fault::Refused("its temporary queue was deleted".into()));
    }
    if may_be_replaced && temporary.goes_beyond(manifest).await? {
        return Err(Fault::Stale("it has been drained by hand since".into()));
    }
    Ok(())
}

/// Returns the queue as it is afterwards.
async fn replace(
    attempt: &Attempt<'_>,
    seen: &Observation,
    disposal: Disposal,
    may_have_run: bool,
) -> Result<Observation> {
    let Attempt { task, broker, at, .. } = *attempt;
    let channel = &mut *broker.channel(at).await?;
    let bindings = task.wanted_bindings(seen);
    let lifelines = task.lifelines(&bindings);
    if !lifelines.is_empty() {
        channel.bind_placeholder(&task.placeholder_exchange(), &lifelines).await?;
    }
    if matches!(disposal, Disposal::DeleteIfEmpty | Disposal::Delete) {
        channel.delete_queue(disposal == Disposal::DeleteIfEmpty).await?;
    }
    failpoints::crash_at("agent.swap.deleted");

    if disposal != Disposal::Keep {
        if may_have_run {
            broker.remove_orphans(at).await?;
        }
        let mut declaration = task.declaration(&seen.default_queue_type);
        if !task.puts_back() && failpoints::fires("agent.swap.refuse") {
            declaration.arguments.push(text_argument("x-max-length", "not a number"));
        }
        channel.declare_queue(&declaration).await?;
    }
    failpoints::crash_at("agent.swap.declared");

    bind(attempt, channel, &bindings).await?;
    failpoints::crash_at("agent.swap.bound");
    // An earlier try may have made it for an exchange that is gone by now.
    if task.plan.fragile_exchanges.iter().any(|exchange| exchange.auto_delete) {
        channel.delete_exchange(&task.placeholder_exchange()).await?;
    }
    restore_rings(attempt).await?;

    let made = attempt.observe(attempt.look_with_bindings(false)).await?;
    // Someone else deleted or declared the queue meanwhile, which another try deals with.
    if !task.is_in_place() && (!task.has_target_type(&made) || !task.missing_bindings(&made).is_empty()) {
        return Err(Fault::Lost("the queue was changed from outside during its swap".into()));
    }
    Ok(made)
}
