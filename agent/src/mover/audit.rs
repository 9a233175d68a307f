//! The last look at the new queues before clients are let in: on every node, and once they are durable.

use quorate_core::model::Backlog;
use quorate_proto::v1::move_event::Kind;
use quorate_proto::v1::{Audit, Comparison, MoveEvent, Queue, StepOutcome, Task};

use super::evidence::Identity;
use super::{Attempt, Mover, verify};
use crate::fault::{Fault, Result};
use crate::node::Observation;

const MAX_MENDINGS: usize = 3;

/// What the broker shows of a move whose journal may be out of date.
pub enum Standing {
    /// The source is there, with all of its messages.
    Untouched,
    Moved(StepOutcome),
    /// It may be whole, but the broker cannot show that.
    Doubtful(String),
    Short(String),
}

impl Mover {
    /// The tasks are of one virtual host. Unless `impatient`, it waits for every node that has not been given up.
    pub async fn audit(&self, tasks: &[Task], impatient: bool) -> Result<Vec<MoveEvent>> {
        let node = self.probe.node().await?;
        let attempts = tasks.iter().map(|task| self.attempt(task, &node)).collect::<Result<Vec<_>>>()?;
        match self.read_and_mend(&attempts, impatient).await {
            Ok(seen) => {
                attempts.iter().zip(&seen).map(|(attempt, seen)| attempt.conclude(attempt.judge(seen))).collect()
            }
            Err(gone @ Fault::NotFound(_)) => attempts.iter().map(|it| it.conclude(Err(gone.clone()))).collect(),
            Err(fault) => Err(fault),
        }
    }

    pub async fn standing(&self, task: &Task) -> Result<Standing> {
        let node = self.probe.node().await?;
        let attempt = self.attempt(task, &node)?;
        let seen = self.probe.audit(&task.vhost, &[attempt.with_bindings(false)]).await?.pop();
        attempt.standing(&seen.ok_or_else(|| Fault::Unavailable("the broker left the queue out".into()))?).await
    }

    async fn read_and_mend(&self, attempts: &[Attempt<'_>], impatient: bool) -> Result<Vec<Observation>> {
        let Some(first) = attempts.first() else { return Ok(Vec::new()) };
        let requests: Vec<_> = attempts.iter().map(|attempt| attempt.with_bindings(false)).collect();
        let mut mendings = 0;
        loop {
            let (seen, mut mended) = (self.probe.audit(&first.task.vhost, &requests).await?, false);
            for (attempt, seen) in attempts.iter().zip(&seen) {
                attempt.trust(seen)?;
                if let Some(away) =
                    attempt.task.nodes.iter().find(|node| !impatient && !seen.running_nodes.contains(node))
                {
                    return Err(Fault::Unavailable(format!("{away} has stopped: start it")));
                }
                mended |= mendings < MAX_MENDINGS && attempt.mend_bindings(seen).await?;
            }
            if !mended {
                return Ok(seen);
            }
            mendings += 1;
        }
    }
}

impl Attempt<'_> {
    /// Whether there was anything to mend.
    async fn mend_bindings(&self, seen: &Observation) -> Result<bool> {
        let missing = self.missing_bindings(seen);
        if missing.is_empty() || self.filled_depth(seen).is_err() {
            return Ok(false);
        }
        tracing::warn!(queue = self.plan.queue, "restoring {} lost bindings", missing.len());
        match self.bind(&mut self.channel().await?, &missing).await {
            // The comparison will say that they are missing.
            Err(Fault::Refused(_)) => Ok(false),
            Ok(()) => self.restore_rings().await.map(|()| true),
            Err(fault) => Err(fault),
        }
    }

    fn judge(&self, seen: &Observation) -> Result<Kind> {
        let (found, expected) = (self.filled_depth(seen)?.messages(), self.task.confirmed);
        let (count, unexplained) = self.count(seen.queue.as_ref(), expected, found);
        if self.is_sealed(seen) && unexplained > 0 {
            return Err(Fault::Lost(format!("{expected} messages were confirmed, but the new queue holds {found}")));
        }
        if let Some(node) = seen.absent_members.first().filter(|_| self.is_sealed(seen)) {
            return Err(Fault::Lost(format!("the new queue has lost its member on {node}")));
        }
        let mut comparisons = self.compare(seen);
        // A backlog that follows the reopening is never counted in its queue, since clients take from it.
        comparisons.extend((expected == self.manifest.messages() || unexplained > 0).then_some(count));
        Ok(Kind::Audited(Audit { comparisons, unexplained }))
    }

    /// With how many messages are missing for no known reason.
    fn count(&self, queue: Option<&Queue>, expected: u64, found: u64) -> (Comparison, u64) {
        let missing = expected.saturating_sub(found);
        let reason = match () {
            _ if found == expected => Some(""),
            _ if found > expected => Some("the others arrived meanwhile, or were repeated"),
            _ if missing <= self.tolerated(expected) => Some("within the tolerance"),
            _ if self.task.breached => Some("clients were let in, and may have taken the others"),
            _ => queue.is_some_and(|queue| self.may_have_expired(queue)).then_some("the others may have expired"),
        };
        let comparison = verify::comparison("message counts", expected, found, reason.is_some());
        (Comparison { note: reason.unwrap_or_default().into(), ..comparison }, reason.map_or(missing, |_| 0))
    }

    async fn standing(&self, seen: &Observation) -> Result<Standing> {
        let (Some(queue), Some(depth)) = (&seen.queue, seen.depth()?) else {
            return Ok(Standing::Short("it is missing".into()));
        };
        let identity = self.identify(seen, self.manifest);
        let is_source = identity != Identity::Target && queue.r#type == self.source.r#type && !self.task.swapped;
        let staged = self.manifest.messages();
        let (expected, found) =
            (if self.task.swapped { staged } else { staged.max(self.task.expected) }, depth.messages());
        if self.task.live && is_source && identity == Identity::Stranger && staged == 0 {
            return Ok(Standing::Untouched);
        }
        if !self.missing_bindings(seen).is_empty() && !self.task.live {
            return Ok(Standing::Short("it lacks bindings".into()));
        }
        if queue.r#type == "quorum" && self.may_be_plugged().await? {
            return Ok(Standing::Short("its refill is not finished".into()));
        }
        let is_known = is_source || identity == Identity::Target || expected == 0;
        if found >= expected && is_known && seen.fenced && !self.task.live {
            let mut comparisons = self.compare(seen);
            comparisons.push(self.count(Some(queue), expected, found).0);
            let (label, queue_type) = (seen.label.clone(), queue.r#type.clone());
            let moved = StepOutcome { label, queue_type, confirmed: expected, comparisons, ..StepOutcome::default() };
            return Ok(if is_source { Standing::Untouched } else { Standing::Moved(moved) });
        }
        let what = format!("it holds {found} of {expected} messages");
        let may_be_whole = self.task.live
            || !seen.fenced
            || self.manifest.expiring
            || self.manifest.segments.is_empty()
            || verify::setting(queue, "message-ttl").is_some();
        Ok(if may_be_whole { Standing::Doubtful(what) } else { Standing::Short(what) })
    }
}
