//! Where messages wait while their queue is replaced.
//!
//! A stage is a list of segments, one for each attempt at draining, and a segment is a list of checksummed chunks.
//! They are kept in spool files on two agents, or as the messages of a temporary quorum queue. Nothing is rewritten or
//! consumed until the whole stage is removed.

mod peers;
mod reader;
mod record;
mod spool;
mod spool_file;
mod temporary;
#[cfg(any(test, fuzzing))]
pub mod testing;
#[cfg(test)]
mod tests;
mod writer;

pub use peers::Peers;
use quorate_proto::v1::{Chunk, ScanSpoolResponse, Task};
pub use reader::StageReader;
pub use spool::{Spools, measure_disk};
pub use temporary::TemporaryQueue;
pub use writer::SegmentWriter;

use crate::fault::Result;

/// The places that one move's segments can be in.
pub struct Stage<'a> {
    pub task: &'a Task,
    /// This agent's node.
    pub node: &'a str,
    pub spools: &'a Spools,
    pub peers: &'a Peers,
    pub temporary: TemporaryQueue<'a>,
}

impl Stage<'_> {
    /// Finds the last chunk that any copy holds. Every agent is asked, since an earlier attempt may have run anywhere.
    pub async fn scan(&self, with_temporary: bool) -> Result<ScanSpoolResponse> {
        let mut scans =
            futures::future::try_join_all(self.task.nodes.iter().map(async |node| match node == self.node {
                true => self.spools.scan(&self.task.key).await,
                false => self.peers.scan(node, &self.task.key).await,
            }))
            .await?;
        if with_temporary {
            scans.push(self.temporary.scan().await?);
        }
        Ok(ScanSpoolResponse {
            next_segment: scans.iter().map(|scan| scan.next_segment).max().unwrap_or_default(),
            last: scans.into_iter().filter_map(|scan| scan.last).max_by_key(place),
        })
    }

    /// Removes the segments before `last` that hold no message that counts, so that failed tries do not pile up.
    pub async fn trim(&self, last: &Chunk) -> Result<()> {
        let segments = last.manifest.iter().flat_map(|manifest| &manifest.segments);
        let counted: Vec<_> = segments.filter(|segment| segment.messages > 0).map(|segment| segment.number).collect();
        let unwanted: Vec<_> = (0..last.segment).filter(|number| !counted.contains(number)).collect();
        if unwanted.is_empty() {
            return Ok(());
        }
        let trims = self.task.nodes.iter().map(async |node| match node == self.node {
            true => self.spools.trim(&self.task.key, unwanted.clone()).await,
            false => self.peers.trim(node, &self.task.key, unwanted.clone()).await,
        });
        futures::future::try_join_all(trims).await.map(drop)
    }
}

/// Chunks sort by this.
fn place(chunk: &Chunk) -> (u32, u32) {
    (chunk.segment, chunk.sequence)
}
