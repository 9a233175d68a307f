//! A session that puts messages back, with a window on what the queue has not confirmed.

use async_trait::async_trait;
use quorate_core::Result;
use quorate_engine::broker::{Publisher, Unconfirmed, Window};

use crate::link::Link;
use crate::packet::{Packet, unexpected};

pub struct QueuePublisher {
    link: Link,
    unconfirmed: Unconfirmed,
}

impl QueuePublisher {
    pub fn new(link: Link, window: Window) -> Self {
        Self { link, unconfirmed: Unconfirmed::new(window) }
    }

    async fn await_confirm(&mut self) -> Result<()> {
        let packet = self.link.next().await?;
        self.note(packet)
    }

    fn note(&mut self, packet: Packet) -> Result<()> {
        match packet {
            Packet::Confirmed(count) => self.unconfirmed.confirm(count),
            _ => Err(unexpected()),
        }
    }
}

#[async_trait]
impl Publisher for QueuePublisher {
    async fn publish(&mut self, pieces: &[u8], messages: u64) -> Result<()> {
        while self.unconfirmed.is_full() {
            self.await_confirm().await?;
        }
        self.link.send(b"P", pieces).await?;
        self.unconfirmed.add(messages, pieces.len());
        while let Some(packet) = self.link.try_next()? {
            self.note(packet)?;
        }
        Ok(())
    }

    fn confirmed(&self) -> u64 {
        self.unconfirmed.confirmed()
    }

    async fn settle(&mut self) -> Result<()> {
        while !self.unconfirmed.is_empty() {
            self.await_confirm().await?;
        }
        Ok(())
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        self.settle().await?;
        self.link.close().await
    }
}
