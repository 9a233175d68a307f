//! The places that one move's segments can be in.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{join, join_all, try_join_all};
use futures::stream::StreamExt;
use quorate_core::{Fault, Result};
use quorate_proto::v1::{Chunk, Manifest, SegmentId};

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
    /// None where there is no broker.
    pub temporary: Option<TemporaryQueue<'a>>,
}

/// How far earlier tries got.
pub struct Scan {
    /// The last chunk that any copy holds, without its messages.
    pub last: Option<Chunk>,
    /// A free segment number.
    pub next_segment: u32,
    /// The place of each node's last chunk, in the order of the nodes.
    ends: Vec<Option<(u32, u32)>>,
}

impl Stage<'_> {
    pub(super) fn keeper(&self, node: &str) -> Result<Arc<dyn Keeper>> {
        if node == self.node { Ok(self.spools.clone()) } else { self.peers.of(node) }
    }

    fn keepers(&self) -> Result<Vec<Arc<dyn Keeper>>> {
        self.nodes.iter().map(|node| self.keeper(node)).collect()
    }

    /// Every agent is asked, since an earlier attempt may have run anywhere.
    pub async fn scan(&self) -> Result<Scan> {
        let mut scans = try_join_all(self.keepers()?.iter().map(|keeper| keeper.scan(self.key))).await?;
        if let Some(temporary) = &self.temporary {
            scans.push(temporary.scan().await?);
        }
        Ok(Scan {
            ends: scans.iter().map(|scan| scan.last.as_ref().map(place)).collect(),
            next_segment: scans.iter().map(|scan| scan.next_segment).max().unwrap_or(0),
            last: scans.into_iter().filter_map(|scan| scan.last).max_by_key(place),
        })
    }

    /// Makes every copy of the last segment whole and durable. The try that wrote it may have ended between two copies,
    /// or before a sync.
    pub async fn secure(&self, scan: &Scan) -> Result<()> {
        let Some(last) = &scan.last else { return Ok(()) };
        let keepers = last.manifest.iter().filter_map(|manifest| manifest.segments.last()).flat_map(|it| &it.nodes);
        let ends = || self.nodes.iter().zip(&scan.ends);
        let Some((whole, _)) = ends().find(|(_, end)| **end == Some(place(last))) else { return Ok(()) };
        for (node, end) in ends().filter(|(node, _)| keepers.clone().any(|keeper| keeper == *node)) {
            let held = end.filter(|(segment, _)| *segment == last.segment).map_or(0, |(_, sequence)| sequence + 1);
            // The last record is written again even where it is, since a sync comes with a write.
            match self.copy(last, held.min(last.sequence), whole, node).await {
                // A full disk may be why the queue is being put back, which must not wait for room.
                Err(Fault::Disk(why)) => tracing::warn!("the stage's end has no copy on {node}: {why}"),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn copy(&self, last: &Chunk, first: u32, from: &str, to: &str) -> Result<()> {
        let id = SegmentId { key: self.key.into(), segment: last.segment };
        let mut records = self.keeper(from)?.read(id.clone(), first).await?;
        let mut file = self.keeper(to)?.extend(id, first).await?;
        for sequence in first..=last.sequence {
            let record = records.next().await.ok_or_else(|| Fault::unavailable("a spool has lost its end"))??;
            file.append(record, sequence == last.sequence).await?;
        }
        Ok(())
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
