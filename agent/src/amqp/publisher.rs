//! Pipelined publishing, with a window on what the broker has not confirmed.

use std::collections::{BTreeSet, VecDeque};
use std::pin::pin;

use tokio::io::AsyncWriteExt;

use super::channel::Channel;
use super::method::{self, Method};
use crate::fault::{Fault, Result, broker_lost};

/// How much may be unconfirmed.
#[derive(Clone, Copy)]
pub struct Window {
    messages: u64,
    bytes: usize,
}

impl Window {
    /// Keeps the broker busy.
    pub const WIDE: Self = Self { messages: 2048, bytes: 8 << 20 };
    /// Keeps the write-ahead log's queue short, since clients' confirms wait in it too.
    pub const NARROW: Self = Self { messages: 256, bytes: 1 << 20 };
}

pub struct Publisher {
    channel: Channel,
    window: Window,
    published: u64,
    confirms: Confirms,
    /// Each unconfirmed write's last whole message, and its size.
    writes: VecDeque<(u64, usize)>,
}

#[derive(Default)]
struct Confirms {
    /// Every message up to this one is confirmed.
    through: u64,
    beyond: BTreeSet<u64>,
}

impl Publisher {
    pub async fn new(mut channel: Channel, window: Window) -> Result<Self> {
        channel.call(&method::select_confirms()).await?;
        Ok(Self { channel, window, published: 0, confirms: Confirms::default(), writes: VecDeque::new() })
    }

    pub fn confirmed(&self) -> u64 {
        self.confirms.through
    }

    /// Sends whole frames, among which `messages` messages end.
    pub async fn publish(&mut self, frames: &[u8], messages: u64) -> Result<()> {
        while self.window_is_full() {
            self.confirms.note(&self.channel.input.method().await?)?;
        }
        // Reading goes on meanwhile, or a returned message could fill both directions.
        let mut write = pin!(self.channel.output.write_all(frames));
        loop {
            tokio::select! {
                biased;
                method = self.channel.input.method() => self.confirms.note(&method?)?,
                written = &mut write => break written.map_err(broker_lost)?,
            }
        }
        self.published += messages;
        self.writes.push_back((self.published, frames.len()));
        Ok(())
    }

    fn window_is_full(&mut self) -> bool {
        while self.writes.front().is_some_and(|&(last, _)| last <= self.confirms.through) {
            self.writes.pop_front();
        }
        self.published.saturating_sub(self.confirms.through) >= self.window.messages
            || self.writes.iter().map(|&(_, bytes)| bytes).sum::<usize>() >= self.window.bytes
    }

    /// Waits until the broker has confirmed everything.
    pub async fn settle(&mut self) -> Result<()> {
        while self.confirms.through < self.published {
            self.confirms.note(&self.channel.input.method().await?)?;
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        self.settle().await?;
        self.channel.close().await
    }
}

impl Confirms {
    fn note(&mut self, method: &Method) -> Result<()> {
        match *method {
            Method::Confirm { tag, multiple: true } => self.through = self.through.max(tag),
            Method::Confirm { tag, multiple: false } => drop(self.beyond.insert(tag)),
            Method::Returned => return Err(Fault::Unavailable("the queue is gone: declare it again".into())),
            _ => return Err(Fault::Unavailable("the queue rejected a message: it is full, or lost its leader".into())),
        }
        while let Some(&tag) = self.beyond.first().filter(|&&tag| tag <= self.through + 1) {
            self.through = self.through.max(tag);
            self.beyond.pop_first();
        }
        Ok(())
    }
}
