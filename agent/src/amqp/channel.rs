//! One channel, on a socket of its own to the probe.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use quorate_engine::failpoints;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

use super::content::Boundaries;
use super::frame::{Frame, Kind, Malformed};
use super::method::{self, Method};
use crate::fault::{Fault, Result, broker_lost};
use crate::node::Probe;

const READ_BYTES: usize = 128 << 10;

#[derive(Clone, Serialize)]
pub struct Opening<'a> {
    pub vhost: &'a str,
    /// Lets a later attempt, on any node, end this channel.
    pub key: &'a str,
    /// Lifts the limits on a message's size and `user_id`, for putting messages back where they were.
    pub unrestricted: bool,
    pub ledger: Option<Ledger<'a>>,
}

/// Has the broker count the channel's publishes or acknowledgements.
#[derive(Clone, Serialize)]
pub struct Ledger<'a> {
    pub name: String,
    pub start: u64,
    /// The queue whose messages are acknowledged.
    pub source: Option<&'a str>,
}

#[derive(Deserialize)]
pub struct Rights {
    pub username: String,
    pub impersonator: bool,
}

pub struct Channel {
    pub input: Input,
    pub rights: Rights,
    pub(super) output: OwnedWriteHalf,
}

/// A message fetched whole.
pub struct Delivery {
    pub tag: u64,
    pub header: Vec<u8>,
    pub body: Vec<u8>,
}

impl Channel {
    pub async fn open(probe: &Probe, opening: Opening<'_>) -> Result<Self> {
        Self::connect(probe, "channel", json!(opening)).await
    }

    /// A channel that takes no requests. It delivers a mirrored queue's messages without removing them, then says so
    /// as if a consumer had been cancelled.
    pub async fn browse(probe: &Probe, opening: Opening<'_>, queue: &str) -> Result<Self> {
        Self::connect(probe, "browse", json!({"vhost": opening.vhost, "key": opening.key, "queue": queue})).await
    }

    async fn connect(probe: &Probe, op: &str, mut request: serde_json::Value) -> Result<Self> {
        request["op"] = op.into();
        let (rights, socket) = probe.ask_logged_in(request).await?;
        failpoints::crash_at("agent.channel.opening");
        let (socket, output) = socket.into_split();
        Ok(Self { input: Input { socket, buffer: BytesMut::new(), taken: 0 }, rights, output })
    }

    pub async fn send(&mut self, frames: &[u8]) -> Result<()> {
        self.output.write_all(frames).await.map_err(broker_lost)
    }

    /// Sends methods of which only the last has a reply, and waits for that.
    pub async fn call(&mut self, frames: &[u8]) -> Result<()> {
        self.send(frames).await?;
        match self.input.method().await? {
            Method::Done => Ok(()),
            _ => Err(Malformed("an unexpected reply").into()),
        }
    }

    /// Fetches a queue's head, unacknowledged, keeping at most about `body_limit` bytes of its body.
    pub async fn get(&mut self, queue: &str, body_limit: usize) -> Result<Option<Delivery>> {
        self.send(&method::get(queue)).await?;
        let Method::Got { tag } = self.input.method().await? else { return Ok(None) };
        self.content(tag, body_limit).await.map(Some)
    }

    /// On a new channel: takes up to `count` messages from the head, unacknowledged, and gives the last less its body.
    /// Unlike `get`, it works where a quorum queue has a single active consumer.
    pub async fn take(
        &mut self,
        queue: &str,
        classic: bool,
        count: u16,
        patience: Duration,
    ) -> Result<Option<Delivery>> {
        self.call(&method::prefetch(count)).await?;
        self.call(&method::consume(queue, classic)).await?;
        let (mut last, mut tag) = (None, 0);
        while tag < u64::from(count) {
            let Ok(method) = tokio::time::timeout(patience, self.input.method()).await else { return Ok(last) };
            match method? {
                Method::LongKey => continue,
                Method::Deliver { .. } => tag += 1,
                _ => return Ok(last),
            }
            last = Some(self.content(tag, 0).await?);
        }
        self.call(&method::cancel()).await?;
        Ok(last)
    }

    async fn content(&mut self, tag: u64, body_limit: usize) -> Result<Delivery> {
        let mut delivery = Delivery { tag, header: Vec::new(), body: Vec::new() };
        let mut boundaries = Boundaries::default();
        loop {
            let frame = self.input.next().await?;
            match frame.kind {
                Kind::Header => delivery.header = frame.payload.into(),
                Kind::Body if delivery.body.len() < body_limit => delivery.body.extend_from_slice(frame.payload),
                Kind::Body => {}
                Kind::Method => return Err(Malformed("a method inside a message").into()),
            }
            if boundaries.ends_message(&frame)? {
                return Ok(delivery);
            }
        }
    }

    /// Returns once the broker has applied everything sent and the channel is gone.
    pub async fn close(mut self) -> Result<()> {
        self.output.shutdown().await.map_err(broker_lost)?;
        tokio::io::copy(&mut self.input.socket, &mut tokio::io::sink()).await.map_err(broker_lost)?;
        Ok(())
    }
}

/// Frames from the broker, borrowed from one buffer.
pub struct Input {
    socket: OwnedReadHalf,
    buffer: BytesMut,
    /// The length of the frame last handed out.
    taken: usize,
}

impl Input {
    pub fn has_frame(&mut self) -> Result<bool> {
        self.buffer.advance(std::mem::take(&mut self.taken));
        Ok(Frame::first(&self.buffer)?.is_some())
    }

    /// Waits until a frame is there. Safe to cancel.
    pub async fn ready(&mut self) -> Result<()> {
        while !self.has_frame()? {
            self.buffer.reserve(READ_BYTES);
            if self.socket.read_buf(&mut self.buffer).await.map_err(broker_lost)? == 0 {
                return Err(Fault::Unavailable("the broker ended the channel".into()));
            }
        }
        Ok(())
    }

    /// The broker's closing of the channel is an error. Safe to cancel.
    pub async fn next(&mut self) -> Result<Frame<'_>> {
        self.ready().await?;
        let frame = Frame::first(&self.buffer)?.ok_or(Malformed("a frame is cut short"))?;
        self.taken = frame.raw.len();
        if frame.kind == Kind::Method
            && let Method::Closed { code, text } = Method::parse(frame.payload)?
        {
            return Err(Fault::Broker { code, text: String::from_utf8_lossy(text).into() });
        }
        Ok(frame)
    }

    pub async fn method(&mut self) -> Result<Method<'_>> {
        match self.next().await? {
            Frame { kind: Kind::Method, payload, .. } => Ok(Method::parse(payload)?),
            _ => Err(Malformed("content with no method").into()),
        }
    }
}
