//! Messages on their way out of a queue and back into one.
//!
//! What a message consists of is its adapter's business. The engine sees it as one or more pieces, so that it can count
//! and store messages of any size without holding one whole.

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::Result;

/// Stored as four bytes, big-endian, and then its contents. The top bit of those is `last`, and the rest the length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece<'a> {
    pub contents: &'a [u8],
    /// Whether it ends its message.
    pub last: bool,
}

const LAST: u32 = 1 << 31;

impl<'a> Piece<'a> {
    /// Takes the first piece off `bytes`. None if they do not start with a whole one.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (&prefix, rest) = bytes.split_first_chunk()?;
        let prefix = u32::from_be_bytes(prefix);
        let (contents, rest) = rest.split_at_checked((prefix & !LAST) as usize)?;
        *bytes = rest;
        Some(Self { contents, last: prefix & LAST != 0 })
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend((self.contents.len() as u32 | if self.last { LAST } else { 0 }).to_be_bytes());
        out.extend_from_slice(self.contents);
    }
}

/// Whole pieces, at most a few MiB of them. A message may span batches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub pieces: Bytes,
    /// How many messages end in it. The figures below are of those.
    pub messages: u64,
    pub body_bytes: u64,
    /// When the first of them expires, by any TTL, in milliseconds since 1970. None if none ever does.
    pub earliest_deadline_ms: Option<u64>,
    /// Whether one has a priority above 4, and whether one has not. Only an adapter for RabbitMQ 4 has to tell.
    pub has_high_priority: bool,
    pub has_normal_priority: bool,
    /// How many at its start are marked as redelivered. Only an adapter whose inventory cannot say has to tell.
    pub redelivered: u64,
}

/// A queue's messages, in the order in which a consumer would get them.
#[async_trait]
pub trait Reader: Send {
    /// None at the end. It fails if the queue loses its leader. Safe to cancel.
    async fn next(&mut self) -> Result<Option<Batch>>;
}

/// A reader that ends only once it is cancelled. What it has not acknowledged goes back when it is closed or dropped.
#[async_trait]
pub trait Consumer: Reader {
    /// Acknowledges the first so many messages that it has given. It returns before the queue has applied that.
    async fn acknowledge(&mut self, messages: u64) -> Result<()>;

    /// Messages that are on their way still come before the end.
    async fn cancel(&mut self) -> Result<()>;

    /// Returns once the queue has applied every acknowledgement.
    async fn close(self: Box<Self>) -> Result<()>;
}

/// Puts messages back in order, as they were read. Each has the time to live that its deadline leaves it.
///
/// A message that the queue does not take is an error, but one sent to a queue that has just been replaced may stay
/// unconfirmed for ever.
#[async_trait]
pub trait Publisher: Send {
    /// Sends whole pieces, among which so many messages end. It waits while the window is full.
    async fn publish(&mut self, pieces: &[u8], messages: u64) -> Result<()>;

    /// So many messages, from the first on, are known to be durable in the queue.
    fn confirmed(&self) -> u64;

    /// Waits until everything is confirmed.
    async fn settle(&mut self) -> Result<()>;

    /// Settles, and returns once the ledger is exact.
    async fn close(self: Box<Self>) -> Result<()>;
}

/// Both are persistent, of the highest priority, and have no TTL of their own.
#[derive(Clone, Copy, Debug)]
pub enum OwnMessage<'a> {
    /// Stands at a queue's head, so that nothing behind it expires.
    Plug,
    /// A stage's record, for a temporary queue.
    Record(&'a [u8]),
}
