//! How far a publisher may run ahead of its confirms.

use std::collections::VecDeque;

use quorate_core::{Fault, Result};

/// How much may be unconfirmed.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub messages: u64,
    pub bytes: usize,
}

impl Window {
    /// Keeps the broker busy.
    pub const WIDE: Self = Self { messages: 2048, bytes: 8 << 20 };
    /// Keeps the write-ahead log's queue short, since clients' confirms wait in it too.
    pub const NARROW: Self = Self { messages: 256, bytes: 1 << 20 };
}

/// A publisher's count of what it has sent and what has been confirmed.
pub struct Unconfirmed {
    window: Window,
    published: u64,
    confirmed: u64,
    /// Each unconfirmed write's last whole message, and its size.
    writes: VecDeque<(u64, usize)>,
}

impl Unconfirmed {
    pub fn new(window: Window) -> Self {
        Self { window, published: 0, confirmed: 0, writes: VecDeque::new() }
    }

    /// A write of so many bytes, in which so many messages end.
    pub fn add(&mut self, messages: u64, bytes: usize) {
        self.published += messages;
        self.writes.push_back((self.published, bytes));
    }

    /// The first so many messages are confirmed.
    pub fn confirm(&mut self, messages: u64) -> Result<()> {
        if !(self.confirmed..=self.published).contains(&messages) {
            return Err(Fault::unavailable("the broker's confirms do not fit what was published"));
        }
        self.confirmed = messages;
        Ok(())
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    pub fn is_empty(&self) -> bool {
        self.confirmed == self.published
    }

    /// The start of a message that has not ended does not count, or one above the window's size would never end.
    pub fn is_full(&mut self) -> bool {
        while self.writes.front().is_some_and(|&(last, _)| last <= self.confirmed) {
            self.writes.pop_front();
        }
        self.published - self.confirmed >= self.window.messages
            || self.writes.iter().map(|&(_, bytes)| bytes).sum::<usize>() >= self.window.bytes
    }
}
