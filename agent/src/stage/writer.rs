//! Writes one segment, to every place that keeps it.

use quorate_proto::v1::{Chunk, Manifest, Segment, SegmentId};

use super::{Stage, peers::PeerFile, record, spool_file::SpoolFile, temporary::QueueWriter};
use crate::fault::Result;
use crate::node::Labels;

enum Sink {
    Spool { local: SpoolFile, peer: Option<Box<PeerFile>> },
    Queue(QueueWriter),
}

pub struct SegmentWriter {
    sink: Sink,
    /// The next chunk, less its frames.
    chunk: Chunk,
    segment: Segment,
}

impl Stage<'_> {
    /// The copy goes to `peer`. Without one, as in a cluster of one node, there is none.
    pub async fn spool_writer(&self, number: u32, peer: Option<&str>, expected_bytes: u64) -> Result<SegmentWriter> {
        let id = SegmentId { key: self.task.key.clone(), segment: number };
        self.spools.require_room(expected_bytes)?;
        let copy = match peer {
            Some(peer) => Some(Box::new(self.peers.create(peer, id.clone(), expected_bytes).await?)),
            None => None,
        };
        let sink = Sink::Spool { local: self.spools.create(&id).await?, peer: copy };
        Ok(SegmentWriter::new(sink, number, [self.node].into_iter().chain(peer).map(Into::into).collect()))
    }

    pub async fn queue_writer(&self, number: u32, labels: &Labels) -> Result<SegmentWriter> {
        Ok(SegmentWriter::new(Sink::Queue(self.temporary.create(labels).await?), number, Vec::new()))
    }
}

impl SegmentWriter {
    fn new(sink: Sink, number: u32, nodes: Vec<String>) -> Self {
        Self {
            sink,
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

    /// Appends frames that bring the segment to `messages` whole messages. With `sync`, everything so far is durable
    /// in every place when it returns. Returns `before` with this segment added.
    pub async fn append(&mut self, frames: &[u8], messages: u64, before: &Manifest, sync: bool) -> Result<Manifest> {
        self.chunk.checksum = record::chain(self.chunk.checksum, frames);
        let mut manifest = before.clone();
        manifest.segments.push(Segment { messages, checksum: Some(self.chunk.checksum), ..self.segment.clone() });
        let record = record::encode(&Chunk { manifest: Some(manifest.clone()), ..self.chunk.clone() }, frames);
        self.chunk.sequence += 1;
        match &mut self.sink {
            Sink::Queue(queue) => queue.append(&record, sync).await?,
            Sink::Spool { local, peer: None } => local.append(record, sync).await?,
            Sink::Spool { local, peer: Some(peer) } => {
                tokio::try_join!(local.append(record.clone(), sync), peer.append(record, sync))?;
            }
        }
        Ok(manifest)
    }
}
