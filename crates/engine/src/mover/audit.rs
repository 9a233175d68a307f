//! The last look at the new queues before clients are let in: on every node, and once they are durable.

use quorate_core::task::Standing;
use quorate_core::{Fault, Observation, Result};
use quorate_proto::v1::MoveEvent;
use quorate_proto::v1::move_event::Kind;

use super::attempt::Attempt;
use super::bindings;

const MAX_MENDINGS: usize = 3;

pub async fn audit(attempts: &[Attempt<'_>], impatient: bool) -> Result<Vec<MoveEvent>> {
    let event = |attempt: &Attempt, outcome| {
        attempt.conclude(outcome).map(|kind| MoveEvent { queue: attempt.at.queue.into(), kind: Some(kind) })
    };
    match read_and_mend(attempts, impatient).await {
        Ok(seen) => {
            let judged = attempts.iter().zip(&seen);
            judged.map(|(it, seen)| event(it, it.task.judge(seen, it.now()).map(Kind::Audited))).collect()
        }
        Err(gone @ Fault::NotFound(_)) => attempts.iter().map(|it| event(it, Err(gone.clone()))).collect(),
        Err(fault) => Err(fault),
    }
}

pub async fn standing(attempt: &Attempt<'_>) -> Result<Standing> {
    let seen = &read(std::slice::from_ref(attempt)).await?[0];
    let can_be_peeked_at = seen.depth()?.is_some() && !seen.is_classic();
    let plugged = can_be_peeked_at && attempt.broker.may_be_plugged(attempt.at).await?;
    attempt.task.standing(seen, plugged, attempt.now())
}

/// One observation for each.
async fn read(attempts: &[Attempt<'_>]) -> Result<Vec<Observation>> {
    let Some(first) = attempts.first() else { return Ok(Vec::new()) };
    let looks: Vec<_> = attempts.iter().map(|attempt| attempt.look_with_bindings(false)).collect();
    let seen = first.broker.audit(first.at.vhost, &looks).await?;
    if seen.len() == looks.len() { Ok(seen) } else { Err(Fault::unavailable("the broker left a queue out")) }
}

async fn read_and_mend(attempts: &[Attempt<'_>], impatient: bool) -> Result<Vec<Observation>> {
    let mut mendings = 0;
    loop {
        let (seen, mut mended) = (read(attempts).await?, false);
        for (attempt, seen) in attempts.iter().zip(&seen) {
            attempt.task.trust(seen)?;
            if !impatient {
                attempt.task.require_running(&attempt.task.nodes, seen)?;
            }
            mended |= mendings < MAX_MENDINGS && mend_bindings(attempt, seen).await?;
        }
        if !mended {
            return Ok(seen);
        }
        mendings += 1;
    }
}

/// Whether there was anything to mend.
async fn mend_bindings(attempt: &Attempt<'_>, seen: &Observation) -> Result<bool> {
    let missing = attempt.task.missing_bindings(seen);
    if missing.is_empty() || attempt.task.filled_depth(seen).is_err() {
        return Ok(false);
    }
    tracing::warn!(queue = attempt.at.queue, "restoring {} lost bindings", missing.len());
    match bindings::bind(attempt, &mut *attempt.broker.channel(attempt.at).await?, &missing).await {
        // The comparison will say that they are missing.
        Err(Fault::Refused(_)) => Ok(false),
        Ok(()) => bindings::restore_rings(attempt).await.map(|()| true),
        Err(fault) => Err(fault),
    }
}
