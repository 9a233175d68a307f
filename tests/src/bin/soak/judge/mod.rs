//! Reads the broker, and compares it with what was loaded, with what happened, and with what Quorate reports.

mod contents;
mod messages;
mod raft;
mod topology;
mod types;

use std::time::Duration;

use anyhow::{Result, ensure};
use quorate_tests::Cluster;

pub use topology::Topology;

use crate::attempt::History;
use crate::clients::Traffic;
use crate::operator::Deed;
use crate::report::Report;
use crate::scene::Scene;
use crate::trial::Trial;
use contents::Contents;

/// Time enough for what is on its way: a dead letter, a closed consumer's messages, or the removal of a spool.
const SECOND_LOOK: Duration = Duration::from_secs(2);

/// Everything that is wrong, a sentence each.
pub struct Verdict(Vec<String>);

impl Verdict {
    pub fn into_result(self) -> Result<()> {
        ensure!(self.0.is_empty(), "- {}", self.0.join("\n- "));
        Ok(())
    }
}

pub struct Judge<'a> {
    pub cluster: &'a Cluster,
    pub scene: &'a Scene,
    pub trial: &'a Trial,
    pub history: &'a History,
    pub report: &'a Report,
}

impl Judge<'_> {
    /// Judges all that can be judged without taking a message.
    pub async fn before_resume(&self) -> Result<Verdict> {
        self.structure(&Contents::default()).await.map(Verdict)
    }

    /// Empties the queues. Also gives the number of messages that were in them, and of repeats among those.
    pub async fn at_end(&self, traffic: &Traffic) -> Result<((usize, usize), Verdict)> {
        let mut problems = Vec::new();
        if self.report.run.status() != self.trial.direction.success() {
            problems.push(format!("the run ended {:?}: {}", self.report.run.status(), self.report.run.error));
        }
        let leaderless = self.leaderless().await?;
        problems.extend(leaderless.iter().map(|queue| format!("{queue} has no leader, so it cannot be read")));

        let mut contents = Contents::default();
        contents.take(self.scene, &leaderless).await?;
        if !self.messages(&contents, traffic).is_empty() {
            tokio::time::sleep(SECOND_LOOK).await;
            contents.take(self.scene, &leaderless).await?;
        }
        problems.extend(self.messages(&contents, traffic));
        problems.extend(self.structure(&contents).await?);
        problems.extend(self.crashed_leaders()?);
        Ok((self.count(&contents, traffic), Verdict(problems)))
    }

    async fn structure(&self, contents: &Contents) -> Result<Vec<String>> {
        let mut problems = self.types(contents).await?;
        problems.extend(self.topology().await?);
        if !self.leftovers().await?.is_empty() {
            tokio::time::sleep(SECOND_LOOK).await;
            problems.extend(self.leftovers().await?.into_iter().map(|leftover| format!("{leftover} is left behind")));
        }
        if self.report.run.fenced {
            problems.push("the run has stopped, and reports the virtual host as fenced".into());
        }
        Ok(problems)
    }

    /// What Quorate made for the run and should have removed.
    async fn leftovers(&self) -> Result<Vec<String>> {
        let host = self.scene.host();
        let spools = self.cluster.agents.iter().flat_map(|agent| agent.files("spool"));
        let mut leftovers: Vec<_> = spools.map(|file| format!("the spool {}", file.display())).collect();
        for kind in ["queues", "exchanges"] {
            let objects = host.management.list(&[kind, &host.name]).await?;
            let names = objects.iter().filter_map(|object| object["name"].as_str());
            leftovers.extend(names.filter(|name| is_quorates(name)).map(String::from));
        }
        // A stage may be kept for a queue that was deleted before the run's last look, if the report says so.
        for stage in self.report.run.kept_stages.iter().filter(|it| self.deed(|deed| deed.deleted(&it.queue)).is_some())
        {
            leftovers.retain(|leftover| !leftover.contains(&stage.key) && !leftover.ends_with(&stage.queue));
        }
        Ok(leftovers)
    }

    /// The operator's act, if it is of the given kind.
    fn deed(&self, kind: impl Fn(&Deed) -> bool) -> Option<&Deed> {
        self.history.deed.as_ref().filter(|deed| kind(deed))
    }
}

fn is_quorates(name: &str) -> bool {
    name.starts_with("tmp_") || name.starts_with("quorate.")
}
