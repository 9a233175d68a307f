//! Snapshots of an EBS volume.

use std::path::Path;

use anyhow::{Context, ensure};
use reqsign_core::Env;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    SnapshotArgs,
    ec2::{Ec2, Refusal, retrying},
    volume,
};

const LABEL_TAG: &str = "quorate:run";
const NODE_TAG: &str = "quorate:node";
/// EC2 may answer with an empty page and a token, but not without end.
const MAX_PAGES: usize = 1000;

pub struct Ebs {
    ec2: Ec2,
    volume: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    snapshot_id: String,
    status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    snapshot_set: SnapshotSet,
    #[serde(default)]
    next_token: String,
}

#[derive(Deserialize)]
struct SnapshotSet {
    #[serde(default)]
    item: Vec<Snapshot>,
}

impl Ebs {
    pub fn new(args: &SnapshotArgs, environment: impl Env) -> anyhow::Result<Option<Self>> {
        let volume = match args.ebs_volume.as_deref() {
            None => return Ok(None),
            Some(id) if id.starts_with("vol-") => id.to_owned(),
            Some(directory) => volume::holding(Path::new(directory))?,
        };
        Ok(Some(Self { ec2: Ec2::new(args, environment)?, volume }))
    }

    pub async fn in_progress(&self) -> anyhow::Result<Vec<String>> {
        let pending = retrying(|| self.describe("status", "pending")).await?;
        Ok(pending.into_iter().map(|snapshot| snapshot.snapshot_id).collect())
    }

    /// EBS fixes the point in time at the call and uploads later, so there is nothing to wait for.
    pub async fn take(&self, label: &str, node: &str, data_dir: &Path) -> anyhow::Result<Vec<String>> {
        if let Ok(actual) = volume::holding(data_dir) {
            ensure!(actual == self.volume, "the node's data is on {actual}, but --ebs-volume names {}", self.volume);
        }
        let taken = retrying(|| self.find_or_create(label, node)).await;
        taken.with_context(|| format!("cannot snapshot {}", self.volume))
    }

    /// CreateSnapshot takes no client token, so every attempt first looks for an earlier one's result by its tag.
    async fn find_or_create(&self, label: &str, node: &str) -> anyhow::Result<Vec<String>> {
        let mut snapshots = self.describe(&format!("tag:{LABEL_TAG}"), label).await?;
        snapshots.retain(|snapshot| snapshot.status != "error");
        if snapshots.is_empty() {
            let parameters = [
                ("VolumeId", self.volume.as_str()),
                ("Description", &format!("Quorate: {node} before {label}")),
                ("TagSpecification.1.ResourceType", "snapshot"),
                ("TagSpecification.1.Tag.1.Key", LABEL_TAG),
                ("TagSpecification.1.Tag.1.Value", label),
                ("TagSpecification.1.Tag.2.Key", NODE_TAG),
                ("TagSpecification.1.Tag.2.Value", node),
            ];
            let created: Snapshot = self.ec2.call("CreateSnapshot", &parameters).await?;
            ensure!(created.status != "error", "EC2 reports that snapshot {} failed", created.snapshot_id);
            snapshots.push(created);
        }
        Ok(snapshots.into_iter().map(|snapshot| snapshot.snapshot_id).collect())
    }

    pub async fn delete(&self, id: &str) -> anyhow::Result<()> {
        let parameters = [("SnapshotId", id)];
        match retrying(|| self.ec2.call::<IgnoredAny>("DeleteSnapshot", &parameters)).await {
            Err(error) if error.downcast_ref().is_some_and(Refusal::is_missing_snapshot) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// The volume's snapshots that pass one more filter.
    async fn describe(&self, filter: &str, value: &str) -> anyhow::Result<Vec<Snapshot>> {
        let (mut snapshots, mut token) = (Vec::new(), String::new());
        for _ in 0..MAX_PAGES {
            let mut parameters = vec![
                ("Owner.1", "self"),
                ("MaxResults", "1000"),
                ("Filter.1.Name", "volume-id"),
                ("Filter.1.Value.1", &self.volume),
                ("Filter.2.Name", filter),
                ("Filter.2.Value.1", value),
            ];
            parameters.extend((!token.is_empty()).then_some(("NextToken", token.as_str())));
            let page: Page = self.ec2.call("DescribeSnapshots", &parameters).await?;
            snapshots.extend(page.snapshot_set.item);
            token = page.next_token;
            if token.is_empty() {
                return Ok(snapshots);
            }
        }
        anyhow::bail!("EC2 listed more than {MAX_PAGES} pages of snapshots of {}", self.volume)
    }
}
