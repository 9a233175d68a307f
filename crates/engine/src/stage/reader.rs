//! Reads a stage's messages in order, checking every chunk and turning to another copy where one is damaged.

use std::ops::Range;

use bytes::Bytes;
use futures::stream::StreamExt;
use quorate_core::{Fault, Result};
use quorate_proto::v1::{Chunk, Segment, SegmentId};

use super::format_1::Frames;
use super::keeper::Records;
use super::places::Stage;
use super::record::{self, place};
use super::temporary::QueueReader;
use crate::broker::Piece;

pub struct StageReader<'a> {
    stage: &'a Stage<'a>,
    segments: &'a [Segment],
    wanted: Range<u64>,
    /// Whole messages passed, over all segments.
    position: u64,
    cursor: Cursor,
    queue: Option<QueueReader<'a>>,
}

/// The place in the first of the segments that are left.
#[derive(Default)]
struct Cursor {
    messages: u64,
    sequence: u32,
    checksum: u32,
    frames: Frames,
    copy: Option<Records>,
}

impl<'a> StageReader<'a> {
    /// Reads the messages at these positions.
    pub fn new(stage: &'a Stage<'a>, segments: &'a [Segment], wanted: Range<u64>) -> Self {
        Self { stage, segments, wanted, position: 0, cursor: Cursor::default(), queue: None }
    }

    /// Whole pieces, and how many messages end among them.
    pub async fn next(&mut self) -> Result<Option<(Bytes, u64)>> {
        while self.position < self.wanted.end && !self.wanted.is_empty() {
            let (segment, rest) = self.segments.split_first().ok_or_else(|| damaged("it ends early"))?;
            if self.cursor.messages == segment.messages {
                (self.segments, self.cursor) = (rest, Cursor::default());
                continue;
            }
            let chunk = self.chunk(segment).await?;
            (self.cursor.sequence, self.cursor.checksum) = (self.cursor.sequence + 1, chunk.checksum);
            let pieces = match chunk.frames.is_empty() {
                true => Some(chunk.pieces),
                false => self.cursor.frames.convert(&chunk.frames).map(Bytes::from),
            };
            let selected = pieces.and_then(|pieces| self.select(&pieces, segment.messages));
            let (pieces, messages) = selected.ok_or_else(|| damaged("a message is cut short"))?;
            if self.cursor.messages == segment.messages && segment.checksum.is_some_and(|sum| sum != chunk.checksum) {
                return Err(damaged("its checksum differs from the journal's"));
            }
            if !pieces.is_empty() {
                return Ok(Some((pieces, messages)));
            }
        }
        Ok(None)
    }

    fn select(&mut self, pieces: &Bytes, segment_messages: u64) -> Option<(Bytes, u64)> {
        let (mut rest, mut start, mut messages) = (&pieces[..], 0, 0);
        while !rest.is_empty() && self.position < self.wanted.end && self.cursor.messages < segment_messages {
            let ended = u64::from(Piece::take(&mut rest)?.last);
            match self.position < self.wanted.start {
                true => start = pieces.len() - rest.len(),
                false => messages += ended,
            }
            self.position += ended;
            self.cursor.messages += ended;
        }
        Some((pieces.slice(start..pieces.len() - rest.len()), messages))
    }

    async fn chunk(&mut self, segment: &Segment) -> Result<Chunk> {
        let stage = self.stage;
        if segment.nodes.is_empty() {
            if let (None, Some(temporary)) = (&self.queue, &stage.temporary) {
                self.queue = temporary.reader().await?;
            }
            let queue = self.queue.as_mut().ok_or_else(|| damaged("the temporary queue is gone"))?;
            let chunk = queue.find((segment.number, self.cursor.sequence)).await?;
            return self.cursor.check(segment, Some(chunk));
        }

        let mut outcome = self.cursor.next_of_copy(segment).await;
        let mut nodes: Vec<_> = segment.nodes.iter().filter(|node| stage.nodes.contains(node)).collect();
        nodes.sort_by_key(|&node| node != stage.node);
        for node in nodes {
            let Err(fault) = &outcome else { break };
            if self.cursor.copy.is_some() {
                tracing::warn!("{fault}; trying the copy on {node}");
            }
            let (id, skip) = (SegmentId { key: stage.key.into(), segment: segment.number }, self.cursor.sequence);
            let copy = async { stage.keeper(node)?.read(id, skip).await }.await;
            self.cursor.copy = Some(copy.unwrap_or_else(|fault| futures::stream::iter([Err(fault)]).boxed()));
            outcome = self.cursor.next_of_copy(segment).await;
        }
        outcome
    }
}

impl Cursor {
    async fn next_of_copy(&mut self, segment: &Segment) -> Result<Chunk> {
        let copy = self.copy.as_mut().ok_or_else(|| damaged("every node with a copy has been given up"))?;
        let record = copy.next().await.ok_or_else(|| damaged("it ends early"))??;
        self.check(segment, record::decode(&record))
    }

    fn check(&self, segment: &Segment, chunk: Option<Chunk>) -> Result<Chunk> {
        let follows = |chunk: &Chunk| {
            place(chunk) == (segment.number, self.sequence)
                && chunk.checksum == record::chain(self.checksum, [&chunk.frames, &chunk.pieces])
        };
        chunk.filter(follows).ok_or_else(|| damaged(&format!("chunk {} fails its checksum", self.sequence)))
    }
}

fn damaged(how: &str) -> Fault {
    Fault::Unavailable(format!("the stage is damaged: {how}"))
}
