//! The machine that the agent shares with its node.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use quorate_core::{Fault, Result};
use quorate_engine::executor::Machine;
use quorate_engine::stage::measure_disk;
use quorate_proto::v1::{Disk, NodeHealth, SnapshotKind};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::snapshot::Snapshots;

pub struct ThisMachine {
    pub state_directory: PathBuf,
    pub snapshots: Snapshots,
}

#[async_trait]
impl Machine for ThisMachine {
    fn measure(&self, health: NodeHealth) -> NodeHealth {
        let data_directory = health.data_disk.as_ref().map(|disk| Path::new(&disk.path));
        let device = |path: &Path| path.metadata().map(|metadata| metadata.dev()).ok();
        // A sidecar may not see the broker's volume. The broker's own figure, a few seconds old, then stands.
        let from_broker = health.data_disk.clone().filter(|disk: &Disk| disk.free_bytes > 0);
        let system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
        NodeHealth {
            data_disk: data_directory.and_then(|path| measure_disk(path).ok()).or(from_broker),
            state_disk: measure_disk(&self.state_directory).ok(),
            shared_disk: data_directory
                .and_then(device)
                .is_some_and(|data| Some(data) == device(&self.state_directory)),
            host_memory_available: system.map_or(0, |system| system.available_memory()),
            snapshot_kinds: self.snapshots.kinds(),
            ..health
        }
    }

    async fn unfinished_snapshots(&self, kind: SnapshotKind) -> Result<Vec<String>> {
        self.snapshots.in_progress(kind).await.map_err(refused)
    }

    async fn take_snapshot(&self, kind: SnapshotKind, label: &str, node: &str, data: &Path) -> Result<Vec<String>> {
        self.snapshots.take(kind, label, node, data).await.map_err(refused)
    }

    async fn delete_snapshots(&self, kind: SnapshotKind, ids: &[String]) -> Result<()> {
        self.snapshots.delete(kind, ids).await.map_err(refused)
    }
}

fn refused(error: anyhow::Error) -> Fault {
    Fault::Refused(format!("{error:#}"))
}
