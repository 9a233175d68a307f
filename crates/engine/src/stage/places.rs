//! The places that one move's segments can be in.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{join, join_all, try_join_all};
use quorate_core::Result;
use quorate_proto::v1::{Chunk, Manifest, ScanSpoolResponse};

use super::keeper::{Keeper, Peers, Spools};
use super::record::place;
use super::temporary::TemporaryQueue;

pub struct Stage<'a> {
    pub key: &'a str,
    /// Those that have not been given up.
    pub nodes: &'a [String],
    /// This agent's node.
    pub node: &'a str,
    pub spools: &'a Arc<dyn Spools>,
    pub peers: &'a dyn Peers,
    /// None where no segment can be in one.
    pub temporary: Option<TemporaryQueue<'a>>,
}

impl Stage<'_> {
    pub(super) fn keeper(&self, node: &str) -> Result<Arc<dyn Keeper>> {
        if node == self.node { Ok(self.spools.clone()) } else { self.peers.of(node) }
    }

    fn keepers(&self) -> Result<Vec<Arc<dyn Keeper>>> {
        self.nodes.iter().map(|node| self.keeper(node)).collect()
    }

    /// Finds the last chunk that any copy holds. Every agent is asked, since an earlier attempt may have run anywhere.
    pub async fn scan(&self) -> Result<ScanSpoolResponse> {
        let mut scans = try_join_all(self.keepers()?.iter().map(|keeper| keeper.scan(self.key))).await?;
        if let Some(temporary) = &self.temporary {
            scans.push(temporary.scan().await?);
        }
        Ok(ScanSpoolResponse {
            next_segment: scans.iter().map(|scan| scan.next_segment).max().unwrap_or(0),
            last: scans.into_iter().filter_map(|scan| scan.last).max_by_key(place),
        })
    }

    /// Removes the segments before `last` that hold no message that counts, so that failed tries do not pile up.
    pub async fn trim(&self, last: &Chunk) -> Result<()> {
        let segments = last.manifest.iter().flat_map(|manifest| &manifest.segments);
        let counted: Vec<_> = segments.filter(|segment| segment.messages > 0).map(|segment| segment.number).collect();
        let unwanted: Vec<_> = (0..last.segment).filter(|number| !counted.contains(number)).collect();
        if !unwanted.is_empty() {
            try_join_all(self.keepers()?.iter().map(|keeper| keeper.trim(self.key, unwanted.clone()))).await?;
        }
        Ok(())
    }

    /// What an agent that is away keeps is swept up at the end of the run.
    pub async fn remove_spools(&self, manifest: &Manifest) -> Result<()> {
        let nodes: BTreeSet<_> = manifest.segments.iter().flat_map(|segment| &segment.nodes).collect();
        let others = nodes.into_iter().filter(|&node| node != self.node && self.nodes.contains(node));
        let others: Vec<_> = others.filter_map(|node| self.peers.of(node).ok()).collect();
        join(self.spools.remove(self.key), join_all(others.iter().map(|keeper| keeper.remove(self.key)))).await.0
    }
}
