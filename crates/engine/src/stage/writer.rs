//! Writes one segment, to every place that keeps it.

use bytes::Bytes;
use futures::future::try_join_all;
use quorate_core::Result;
use quorate_proto::v1::{Chunk, Manifest, Segment, SegmentId};

use super::keeper::SegmentFile;
use super::places::Stage;
use super::record;
use super::temporary::TemporaryQueue;

pub struct SegmentWriter<'a> {
    copies: Vec<Box<dyn SegmentFile + 'a>>,
    /// The next chunk, less its messages.
    chunk: Chunk,
    segment: Segment,
}

impl<'a> SegmentWriter<'a> {
    /// The second copy goes to `peer`. Without one, as in a cluster of one node, there is none.
    pub async fn in_spools(stage: &Stage<'_>, number: u32, peer: Option<&str>, expected_bytes: u64) -> Result<Self> {
        // Waiting for room here must not leave a file on the peer at every try.
        stage.spools.require_room(expected_bytes)?;
        let id = SegmentId { key: stage.key.into(), segment: number };
        let nodes: Vec<String> = [stage.node].into_iter().chain(peer).map(String::from).collect();
        let mut copies = Vec::new();
        for node in nodes.iter().rev() {
            copies.push(stage.keeper(node)?.create(id.clone(), expected_bytes).await?);
        }
        Ok(Self::new(copies, number, nodes))
    }

    pub async fn in_queue(queue: &TemporaryQueue<'a>, number: u32) -> Result<Self> {
        Ok(Self::new(vec![Box::new(queue.create().await?)], number, Vec::new()))
    }

    fn new(copies: Vec<Box<dyn SegmentFile + 'a>>, number: u32, nodes: Vec<String>) -> Self {
        Self {
            copies,
            chunk: Chunk { segment: number, ..Chunk::default() },
            segment: Segment { number, nodes, ..Segment::default() },
        }
    }

    /// Records what a resumed drain needs to know of the source.
    pub fn begin(&mut self, source_depth: u64) {
        self.chunk.source_depth = source_depth;
    }

    /// Says, in the next chunk, that so many messages may be acknowledged once it is durable.
    pub fn announce_acknowledgement(&mut self, messages: u64) {
        self.chunk.acknowledging = messages;
    }

    /// Appends pieces that bring the segment to `messages` whole messages. With `sync`, everything so far is durable
    /// in every place when it returns. Returns `before` with this segment added.
    pub async fn append(&mut self, pieces: &[Bytes], messages: u64, before: &Manifest, sync: bool) -> Result<Manifest> {
        self.chunk.checksum = record::chain(self.chunk.checksum, pieces);
        let mut manifest = before.clone();
        manifest.segments.push(Segment { messages, checksum: Some(self.chunk.checksum), ..self.segment.clone() });
        let record = record::encode(&Chunk { manifest: Some(manifest.clone()), ..self.chunk.clone() }, pieces);
        self.chunk.sequence += 1;
        let appends: Vec<_> = self.copies.iter_mut().map(|copy| copy.append(record.clone(), sync)).collect();
        try_join_all(appends).await.map(|_| manifest)
    }
}
