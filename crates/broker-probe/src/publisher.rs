//! A session that puts messages back, with a window on what the queue has not confirmed.

use std::collections::VecDeque;

use async_trait::async_trait;
use quorate_core::Result;
use quorate_engine::broker::{Publisher, Window};

use crate::link::Link;
use crate::packet::{Packet, unexpected};

pub struct QueuePublisher {
    link: Link,
    window: Window,
    published: u64,
    confirmed: u64,
    /// Each unconfirmed write's last whole message, and its size.
    writes: VecDeque<(u64, usize)>,
}

impl QueuePublisher {
    pub fn new(link: Link, window: Window) -> Self {
        Self { link, window, published: 0, confirmed: 0, writes: VecDeque::new() }
    }

    /// The start of a message that has not ended does not count, or one above the window's size would never end.
    fn window_is_full(&mut self) -> bool {
        while self.writes.front().is_some_and(|&(last, _)| last <= self.confirmed) {
            self.writes.pop_front();
        }
        self.published - self.confirmed >= self.window.messages
            || self.writes.iter().map(|&(_, bytes)| bytes).sum::<usize>() >= self.window.bytes
    }

    async fn await_confirm(&mut self) -> Result<()> {
        let packet = self.link.next().await?;
        self.note(packet)
    }

    fn note(&mut self, packet: Packet) -> Result<()> {
        match packet {
            Packet::Confirmed(count) if (self.confirmed..=self.published).contains(&count) => self.confirmed = count,
            _ => return Err(unexpected()),
        }
        Ok(())
    }
}

#[async_trait]
impl Publisher for QueuePublisher {
    async fn publish(&mut self, pieces: &[u8], messages: u64) -> Result<()> {
        while self.window_is_full() {
            self.await_confirm().await?;
        }
        self.link.send(b"P", pieces).await?;
        self.published += messages;
        self.writes.push_back((self.published, pieces.len()));
        while let Some(packet) = self.link.try_next()? {
            self.note(packet)?;
        }
        Ok(())
    }

    fn confirmed(&self) -> u64 {
        self.confirmed
    }

    async fn settle(&mut self) -> Result<()> {
        while self.confirmed < self.published {
            self.await_confirm().await?;
        }
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.settle().await?;
        self.link.close().await
    }
}
