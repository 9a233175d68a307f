//! Whether each queue has the type that its reported status stands for.

use anyhow::Result;
use quorate_proto::v1::QueueStatus;

use super::Judge;
use super::contents::Contents;

impl Judge<'_> {
    pub(super) async fn types(&self, contents: &Contents) -> Result<Vec<String>> {
        let queues = self.scene.host().queues().await?;
        let (old, planned) = self.trial.direction.types();
        let succeeded = self.report.run.status() == self.trial.direction.success();
        let mut problems = Vec::new();
        for name in &self.scene.moving {
            let deletion = self.deed(|deed| deed.deleted(name));
            // A backlog in the queue shows that the run was still at work on it after the deletion.
            if deletion.is_some_and(|deed| !deed.preceded_last_look() && !contents.holds_backlog(name)) {
                continue;
            }
            let found = queues.get(name).and_then(|queue| queue["type"].as_str());
            // A run that stops before it has a plan lists no queue.
            let status = self.report.queue(name).map_or(QueueStatus::Skipped, |queue| queue.status());
            let agrees = match status {
                QueueStatus::Completed => found == Some(planned),
                QueueStatus::Failed | QueueStatus::Skipped if found.is_none() => deletion.is_some(),
                // A queue that was missing when the run made its plan is no part of the run.
                QueueStatus::Skipped => found == Some(old) && (!succeeded || deletion.is_some()),
                QueueStatus::Failed => found == Some(old) && !succeeded,
                _ => false,
            };
            if !agrees {
                let (run, found) = (self.report.run.status(), found.unwrap_or("missing"));
                problems.push(format!("{name} is {found}, and is reported as {status:?} in a run that is {run:?}"));
            }
        }
        Ok(problems)
    }
}
