//! One channel of a connection.

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

use super::content::Boundaries;
use super::error::AmqpError;
use super::frame::{Frame, Kind};
use super::method::{self, Method};
use super::routes::{Room, Shared};

/// Dropping it closes it, which gives back what it has not acknowledged.
pub struct Channel {
    shared: Shared,
    number: u16,
    input: mpsc::Receiver<Bytes>,
    /// Whole frames that have arrived.
    run: Bytes,
    /// The length of the first of them, once it has been handed out.
    taken: usize,
    pub frame_max: usize,
}

/// A message that was fetched whole.
pub struct Got {
    pub tag: u64,
    pub header: Vec<u8>,
    pub body: Vec<u8>,
}

impl Channel {
    pub(super) fn new(shared: Shared, number: u16, input: mpsc::Receiver<Bytes>, frame_max: usize) -> Self {
        Self { shared, number, input, run: Bytes::new(), taken: 0, frame_max }
    }

    /// Whole frames, of whole messages: a close that followed part of one would cost the connection.
    pub fn send(&self, frames: Vec<u8>) -> Result<(), AmqpError> {
        self.send_from(None, frames)
    }

    /// The room is given back once they are written.
    pub fn send_from(&self, room: Room, frames: Vec<u8>) -> Result<(), AmqpError> {
        if self.input.is_closed() { Ok(()) } else { self.shared.routes().send(self.number, frames, room) }
    }

    /// Sends methods of which only the last has a reply, and waits for that.
    pub async fn call(&mut self, frames: Vec<u8>) -> Result<(), AmqpError> {
        self.send(frames)?;
        match self.method().await? {
            Method::Done | Method::Counted { .. } => Ok(()),
            _ => Err(AmqpError::Malformed("an unexpected reply")),
        }
    }

    /// A queue's ready messages and consumers. A quorum queue whose leader is slow says 0 for both.
    pub async fn count(&mut self, queue: &str) -> Result<(u64, u64), AmqpError> {
        self.send(method::count(queue))?;
        match self.method().await? {
            Method::Counted { ready, consumers } => Ok((ready, consumers)),
            _ => Err(AmqpError::Malformed("an unexpected reply")),
        }
    }

    /// Fetches a queue's head, unacknowledged, keeping at most about `body_limit` bytes of its body.
    pub async fn get(&mut self, queue: &str, body_limit: usize) -> Result<Option<Got>, AmqpError> {
        self.send(method::get(queue))?;
        let Method::Got { tag } = self.method().await? else { return Ok(None) };
        self.content(tag, body_limit).await.map(Some)
    }

    /// What follows a delivery's method.
    pub async fn content(&mut self, tag: u64, body_limit: usize) -> Result<Got, AmqpError> {
        let mut got = Got { tag, header: Vec::new(), body: Vec::new() };
        let mut boundaries = Boundaries::default();
        loop {
            let frame = self.next().await?;
            match frame.kind {
                Kind::Header => got.header = frame.payload.into(),
                Kind::Body if got.body.len() < body_limit => got.body.extend_from_slice(frame.payload),
                Kind::Body => {}
                Kind::Method | Kind::Heartbeat => return Err(AmqpError::Malformed("a method inside a message")),
            }
            if boundaries.ends_message(&frame)? {
                return Ok(got);
            }
        }
    }

    /// Whether `next` would not wait.
    pub fn has_frame(&self) -> bool {
        self.run.len() > self.taken || !self.input.is_empty()
    }

    /// The broker's closing of the channel is an error. Safe to cancel.
    pub async fn next(&mut self) -> Result<Frame<'_>, AmqpError> {
        self.run.advance(std::mem::take(&mut self.taken));
        if self.run.is_empty() {
            let failure = || self.shared.routes().failure.borrow().clone();
            let ended = || failure().unwrap_or_else(|| AmqpError::Lost("the channel was closed".into()));
            self.run = self.input.recv().await.ok_or_else(ended)?;
        }
        let frame = Frame::first(&self.run)?.ok_or(AmqpError::Malformed("a frame is cut short"))?;
        self.taken = frame.raw.len();
        if frame.kind == Kind::Method && Method::parse(frame.payload)?.unless_closed()? == Method::ClosingConfirmed {
            return Err(AmqpError::Lost("the channel was closed".into()));
        }
        Ok(frame)
    }

    pub async fn method(&mut self) -> Result<Method<'_>, AmqpError> {
        match self.next().await? {
            Frame { kind: Kind::Method, payload, .. } => Method::parse(payload),
            _ => Err(AmqpError::Malformed("content with no method")),
        }
    }

    /// Returns once the broker has handled everything that was sent. Fails if the channel had ended already.
    pub async fn close(mut self) -> Result<(), AmqpError> {
        self.begin_closing();
        while self.next().await.is_ok() {}
        let last = Frame::first(&self.run)?.filter(|frame| frame.kind == Kind::Method);
        match last.map(|frame| Method::parse(frame.payload)?.unless_closed()).transpose()? {
            Some(Method::ClosingConfirmed) => Ok(()),
            _ => Err(AmqpError::Lost("the channel had ended".into())),
        }
    }

    /// A channel that has ended no longer owns its number.
    fn begin_closing(&self) {
        if !self.input.is_closed() {
            self.shared.routes().close(self.number);
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.begin_closing();
    }
}
