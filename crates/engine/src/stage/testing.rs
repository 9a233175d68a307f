//! A stage with no broker and no peer, for property tests and fuzzing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use quorate_core::{Fault, Result};
use quorate_proto::v1::Manifest;

use super::{DiskSpools, Keeper, Peers, Spools, Stage, StageReader};

struct Nobody;

impl Peers for Nobody {
    fn learn(&self, _: &BTreeMap<String, String>) -> Result<()> {
        Ok(())
    }

    fn of(&self, node: &str) -> Result<Arc<dyn Keeper>> {
        Err(Fault::Unavailable(format!("there is no {node}")))
    }
}

/// `test` also gets the path of the first segment's file.
pub(crate) async fn alone(directory: &Path, test: impl AsyncFnOnce(&Stage, &Path)) -> std::io::Result<()> {
    let spools: &Arc<dyn Spools> = &(Arc::new(DiskSpools::open(directory)?) as _);
    let stage =
        Stage { key: "run.1.0", nodes: &["node".into()], node: "node", spools, peers: &Nobody, temporary: None };
    test(&stage, &directory.join("spool/run.1.0/0")).await;
    Ok(())
}

/// The pieces of the wanted messages, and how many those are.
pub(crate) async fn read(stage: &Stage<'_>, manifest: &Manifest, wanted: Range<u64>) -> Result<(Vec<u8>, u64)> {
    let mut reader = StageReader::new(stage, &manifest.segments, wanted);
    let (mut all, mut count) = (Vec::new(), 0);
    while let Some((pieces, messages)) = reader.next().await? {
        all.extend(pieces);
        count += messages;
    }
    Ok((all, count))
}
