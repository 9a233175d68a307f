//! A session that browses or consumes a queue.

use async_trait::async_trait;
use quorate_core::Result;
use quorate_engine::broker::{Batch, Consumer, Reader};

use crate::link::Link;
use crate::packet::{Packet, unexpected};

pub struct QueueReader {
    link: Link,
    ended: bool,
}

impl QueueReader {
    pub fn new(link: Link) -> Self {
        Self { link, ended: false }
    }
}

#[async_trait]
impl Reader for QueueReader {
    async fn next(&mut self) -> Result<Option<Batch>> {
        if !self.ended {
            match self.link.next().await? {
                Packet::Messages(batch) => return Ok(Some(batch)),
                Packet::End => self.ended = true,
                _ => return Err(unexpected()),
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Consumer for QueueReader {
    async fn acknowledge(&mut self, messages: u64) -> Result<()> {
        self.link.send(b"A", &messages.to_be_bytes()).await
    }

    async fn cancel(&mut self) -> Result<()> {
        self.link.send(b"S", &[]).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.link.close().await
    }
}
