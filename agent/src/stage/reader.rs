//! Reads a stage's messages in order, checking every chunk and turning to another copy where one is damaged.

use std::ops::Range;

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use quorate_core::model::Backlog;
use quorate_proto::v1::{Chunk, Segment, SegmentId};

use super::temporary::QueueReader;
use super::{Stage, place, record};
use crate::amqp::{Boundaries, Frame, Malformed};
use crate::fault::{Fault, Result};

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
    boundaries: Boundaries,
    copy: Option<BoxStream<'static, Result<Bytes>>>,
}

/// Whole frames, ready to publish.
pub struct Batch {
    pub frames: Bytes,
    /// How many messages end among them.
    pub messages: u64,
}

impl<'a> StageReader<'a> {
    /// Reads the messages at these positions.
    pub fn new(stage: &'a Stage<'a>, segments: &'a [Segment], wanted: Range<u64>) -> Self {
        Self { stage, segments, wanted, position: 0, cursor: Cursor::default(), queue: None }
    }

    pub async fn next(&mut self) -> Result<Option<Batch>> {
        while self.position < self.wanted.end && !self.wanted.is_empty() {
            let (segment, rest) = self.segments.split_first().ok_or_else(|| damaged("it ends early"))?;
            if self.cursor.messages == segment.messages {
                (self.segments, self.cursor) = (rest, Cursor::default());
                continue;
            }
            let chunk = self.chunk(segment).await?;
            (self.cursor.sequence, self.cursor.checksum) = (self.cursor.sequence + 1, chunk.checksum);
            let batch = self.select(&chunk.frames, segment.messages)?;
            if self.cursor.messages == segment.messages && segment.checksum.is_some_and(|sum| sum != chunk.checksum) {
                return Err(damaged("its checksum differs from the journal's"));
            }
            if !batch.frames.is_empty() {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn select(&mut self, frames: &Bytes, segment_messages: u64) -> std::result::Result<Batch, Malformed> {
        let (mut start, mut end, mut messages) = (0, 0, 0);
        while end < frames.len() && self.position < self.wanted.end && self.cursor.messages < segment_messages {
            let frame = Frame::first(&frames[end..])?.ok_or(Malformed("a frame is cut short"))?;
            let ended = u64::from(self.cursor.boundaries.ends_message(&frame)?);
            end += frame.raw.len();
            match self.position < self.wanted.start {
                true => start = end,
                false => messages += ended,
            }
            self.position += ended;
            self.cursor.messages += ended;
        }
        Ok(Batch { frames: frames.slice(start..end), messages })
    }

    async fn chunk(&mut self, segment: &Segment) -> Result<Chunk> {
        if segment.nodes.is_empty() {
            if self.queue.is_none() {
                self.queue = self.stage.temporary.reader().await?;
            }
            let queue = self.queue.as_mut().ok_or_else(|| damaged("the temporary queue is gone"))?;
            let chunk = queue.find((segment.number, self.cursor.sequence)).await?;
            return self.cursor.check(segment, Some(chunk));
        }

        let mut outcome = self.cursor.next_of_copy(segment).await;
        let mut nodes: Vec<_> = segment.nodes.iter().filter(|node| self.stage.task.nodes.contains(node)).collect();
        nodes.sort_by_key(|&node| node != self.stage.node);
        for node in nodes {
            let Err(fault) = &outcome else { break };
            if self.cursor.copy.is_some() {
                tracing::warn!("{fault}; trying the copy on {node}");
            }
            let id = SegmentId { key: self.stage.task.key.clone(), segment: segment.number };
            let copy = match node == self.stage.node {
                true => self.stage.spools.read(&id, self.cursor.sequence),
                false => self.stage.peers.read(node, id, self.cursor.sequence).await,
            };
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
                && chunk.checksum == record::chain(self.checksum, &chunk.frames)
        };
        chunk.filter(follows).ok_or_else(|| damaged(&format!("chunk {} fails its checksum", self.sequence)))
    }
}

fn damaged(how: &str) -> Fault {
    Fault::Unavailable(format!("the stage is damaged: {how}"))
}
