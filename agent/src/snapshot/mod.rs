//! Snapshots of the node's data, taken under the fence before any queue changes.

mod command;
mod ebs;
mod ec2;
mod host;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use command::Commands;
use ebs::Ebs;
use quorate_proto::v1::SnapshotKind;
use reqsign_core::{Env, OsEnv};
use tokio::sync::Mutex;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct SnapshotArgs {
    /// For --snapshot ebs: the EBS volume of the node's data, as its id or as a directory on it
    #[arg(long, value_name = "ID|DIR", help_heading = "Snapshots")]
    pub ebs_volume: Option<String>,
    /// Its region [default: AWS_REGION, the AWS profile's, or the instance's]
    #[arg(long, value_name = "REGION", help_heading = "Snapshots")]
    pub ebs_region: Option<String>,
    /// EC2's address [default: the region's]
    #[arg(long, value_name = "URL", help_heading = "Snapshots")]
    pub ebs_endpoint: Option<String>,
    /// For --snapshot command: a shell command that takes a snapshot and prints its id
    #[arg(long, value_name = "COMMAND", help_heading = "Snapshots")]
    pub snapshot_command: Option<String>,
    /// A shell command that deletes the snapshot $SNAPSHOT_ID, and succeeds if it is already gone
    #[arg(long, value_name = "COMMAND", help_heading = "Snapshots")]
    pub snapshot_delete_command: Option<String>,
    /// A shell command that prints the ids of snapshots still being taken
    #[arg(long, value_name = "COMMAND", help_heading = "Snapshots")]
    pub snapshot_pending_command: Option<String>,
}

#[derive(Clone, Default)]
pub struct Snapshots {
    ebs: Option<Arc<Ebs>>,
    commands: Option<Arc<Commands>>,
    /// The ids under each label. Its lock lets a repeated request wait for the first.
    taken: Arc<Mutex<HashMap<String, Vec<String>>>>,
}

enum Method<'a> {
    Ebs(&'a Ebs),
    Commands(&'a Commands),
}

impl SnapshotArgs {
    pub fn load(&self) -> anyhow::Result<Snapshots> {
        self.load_in(OsEnv)
    }

    fn load_in(&self, aws_environment: impl Env) -> anyhow::Result<Snapshots> {
        let (ebs, commands) = (Ebs::new(self, aws_environment)?, Commands::new(self)?);
        Ok(Snapshots { ebs: ebs.map(Arc::new), commands: commands.map(Arc::new), taken: Arc::default() })
    }
}

impl Snapshots {
    /// The kinds that are configured.
    pub fn kinds(&self) -> Vec<String> {
        let kinds = [self.ebs.as_ref().map(|_| "ebs"), self.commands.as_ref().map(|_| "command")];
        kinds.into_iter().flatten().map(str::to_owned).collect()
    }

    pub async fn in_progress(&self, kind: SnapshotKind) -> anyhow::Result<Vec<String>> {
        match self.method(kind)? {
            Method::Ebs(ebs) => ebs.in_progress().await,
            Method::Commands(commands) => commands.in_progress().await,
        }
    }

    /// Returns the ids once the point in time is fixed. A label that was used before gives the same ones.
    pub async fn take(
        &self,
        kind: SnapshotKind,
        label: &str,
        node: &str,
        data_dir: &Path,
    ) -> anyhow::Result<Vec<String>> {
        let label = plain_word(label)?.to_owned();
        let (snapshots, node, data_dir) = (self.clone(), node.to_owned(), data_dir.to_owned());
        // In a task of its own, so that a caller who goes away leaves no snapshot half taken.
        tokio::spawn(async move {
            let method = snapshots.method(kind)?;
            let mut taken = snapshots.taken.lock().await;
            if let Some(ids) = taken.get(&label) {
                return Ok(ids.clone());
            }
            flush(&data_dir).await?;
            let ids = match method {
                Method::Ebs(ebs) => ebs.take(&label, &node, &data_dir).await?,
                Method::Commands(commands) => commands.take(&label, &node, &data_dir).await?,
            };
            tracing::info!(label, ?ids, "took a snapshot");
            taken.insert(label, ids.clone());
            Ok(ids)
        })
        .await?
    }

    pub async fn delete(&self, kind: SnapshotKind, ids: &[String]) -> anyhow::Result<()> {
        for id in ids {
            let deleted = match self.method(kind)? {
                Method::Ebs(ebs) => ebs.delete(plain_word(id)?).await,
                Method::Commands(commands) => commands.delete(plain_word(id)?).await,
            };
            deleted.with_context(|| format!("cannot delete snapshot {id}"))?;
            self.taken.lock().await.retain(|_, taken| !taken.contains(id));
        }
        Ok(())
    }

    fn method(&self, kind: SnapshotKind) -> anyhow::Result<Method<'_>> {
        let missing = |flag| format!("this agent is not set up for that kind of snapshot: start it with {flag}");
        match kind {
            SnapshotKind::Ebs => self.ebs.as_deref().map(Method::Ebs).context(missing("--ebs-volume")),
            SnapshotKind::Command => {
                self.commands.as_deref().map(Method::Commands).context(missing("--snapshot-command"))
            }
            SnapshotKind::None | SnapshotKind::Unspecified => bail!("no kind of snapshot was asked for"),
        }
    }
}

/// Labels and ids reach an operator's shell command, and must be harmless there even without quotes.
fn plain_word(text: &str) -> anyhow::Result<&str> {
    let plain = |character: char| character.is_ascii_alphanumeric() || "._-+:/@=".contains(character);
    ensure!(
        (1..=512).contains(&text.len()) && !text.starts_with('-') && text.chars().all(plain),
        "{text:?} cannot name a snapshot: a name is one word of letters, digits and . _ - + : / @ ="
    );
    Ok(text)
}

/// A block device's snapshot misses whatever is still in the page cache.
async fn flush(data_dir: &Path) -> anyhow::Result<()> {
    let directory = File::open(data_dir).with_context(|| format!("cannot open {}", data_dir.display()))?;
    #[cfg(target_os = "linux")]
    let flushed = tokio::task::spawn_blocking(move || rustix::fs::syncfs(directory));
    #[cfg(not(target_os = "linux"))]
    let flushed = tokio::task::spawn_blocking(move || directory.sync_all().inspect(|()| rustix::fs::sync()));
    flushed.await?.with_context(|| format!("cannot flush {}", data_dir.display()))
}
