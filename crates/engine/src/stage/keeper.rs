//! Whoever keeps spools: this agent, or another.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use quorate_core::Result;
use quorate_proto::v1::{ScanSpoolResponse, SegmentId};

/// A segment's records, unchecked. A torn tail ends them.
pub type Records = BoxStream<'static, Result<Bytes>>;

#[async_trait]
pub trait Keeper: Send + Sync {
    /// Fails, for a retry, if the segment exists, and while there is no room for so many bytes.
    async fn create(&self, id: SegmentId, expected_bytes: u64) -> Result<Box<dyn SegmentFile>>;

    /// Goes on after so many of a segment's records, over whatever follows them. A missing segment has none.
    async fn extend(&self, id: SegmentId, after: u32) -> Result<Box<dyn SegmentFile>>;

    async fn read(&self, id: SegmentId, skip: u32) -> Result<Records>;

    /// Finds a move's last sound chunk, and a segment number that is free.
    async fn scan(&self, key: &str) -> Result<ScanSpoolResponse>;

    /// Removes some of a move's segments.
    async fn trim(&self, key: &str, segments: Vec<u32>) -> Result<()>;

    async fn remove(&self, key: &str) -> Result<()>;
}

/// A segment being written.
#[async_trait]
pub trait SegmentFile: Send {
    /// With `sync`, everything so far is durable when it returns. Fails with `Disk` if the disk is full.
    async fn append(&mut self, record: Bytes, sync: bool) -> Result<()>;
}

/// This agent's own spools.
pub trait Spools: Keeper {
    fn holds(&self, key: &str) -> bool;

    /// Fails, for a retry, while there is no room for so many bytes.
    fn require_room(&self, bytes: u64) -> Result<()>;

    /// Of every move that has a spool here.
    fn keys(&self) -> Result<Vec<String>>;
}

/// The other agents.
pub trait Peers: Send + Sync {
    /// Takes their addresses, by node.
    fn learn(&self, addresses: &BTreeMap<String, String>) -> Result<()>;

    fn of(&self, node: &str) -> Result<Arc<dyn Keeper>>;
}
