//! A stage with no broker and no peer, for property tests and fuzzing.

use std::ops::Range;
use std::path::Path;

use quorate_proto::v1::{Manifest, Task};

use super::{Peers, Spools, Stage, StageReader, TemporaryQueue};
use crate::amqp::Opening;
use crate::fault::Result;
use crate::node::Probe;

/// `test` also gets the path of the first segment's file.
pub async fn alone(directory: &Path, test: impl AsyncFnOnce(&Stage, &Path)) -> std::io::Result<()> {
    let opening = Opening { vhost: "", key: "", unrestricted: false, ledger: None };
    let stage = Stage {
        task: &Task { key: "run.1.0".into(), nodes: vec!["node".into()], ..Task::default() },
        node: "node",
        spools: &Spools::open(directory)?,
        peers: &Peers::default(),
        temporary: TemporaryQueue { probe: &Probe::detached(), name: "", opening },
    };
    test(&stage, &directory.join("spool/run.1.0/0")).await;
    Ok(())
}

/// The frames of the wanted messages, and how many those are.
pub async fn read(stage: &Stage<'_>, manifest: &Manifest, wanted: Range<u64>) -> Result<(Vec<u8>, u64)> {
    let mut reader = StageReader::new(stage, &manifest.segments, wanted);
    let (mut frames, mut messages) = (Vec::new(), 0);
    while let Some(batch) = reader.next().await? {
        frames.extend(batch.frames);
        messages += batch.messages;
    }
    Ok((frames, messages))
}
