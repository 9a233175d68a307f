//! The other agents, as keepers of spool copies.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::StreamExt;
use quorate_core::{Fault, Result};
use quorate_engine::stage::{Keeper, Peers, Records, SegmentFile, record};
use quorate_proto::v1::spool_service_client::SpoolServiceClient;
use quorate_proto::v1::{
    DropSpoolRequest, ReadSpoolRequest, ScanSpoolRequest, ScanSpoolResponse, SegmentId, TrimSpoolRequest,
    WriteSpoolRequest, WriteSpoolResponse,
};
use quorate_service::transport::{Connection, Security, faults};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

pub struct OtherAgents {
    /// None for the last resort, which asks nobody.
    security: Option<Security>,
    by_node: Mutex<BTreeMap<String, Arc<Peer>>>,
}

struct Peer {
    node: String,
    url: String,
    client: SpoolServiceClient<Connection>,
}

/// A segment being written on another agent.
struct PeerFile {
    node: String,
    records: mpsc::Sender<WriteSpoolRequest>,
    syncs: Streaming<WriteSpoolResponse>,
}

impl OtherAgents {
    pub fn new(security: Option<Security>) -> Self {
        Self { security, by_node: Mutex::default() }
    }

    fn by_node(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Peer>>> {
        self.by_node.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Peers for OtherAgents {
    fn learn(&self, urls: &BTreeMap<String, String>) -> Result<()> {
        let (Some(security), mut by_node) = (&self.security, self.by_node()) else { return Ok(()) };
        for (node, url) in urls {
            if by_node.get(node).is_none_or(|known| known.url != *url) {
                let connection = security.connect(url).map_err(|error| Fault::Refused(format!("{error:#}")))?;
                let client = SpoolServiceClient::new(connection).max_decoding_message_size(2 * record::MAX_BYTES);
                by_node.insert(node.clone(), Arc::new(Peer { node: node.clone(), url: url.clone(), client }));
            }
        }
        Ok(())
    }

    fn of(&self, node: &str) -> Result<Arc<dyn Keeper>> {
        let peer = self.by_node().get(node).cloned();
        Ok(peer.ok_or_else(|| Fault::Unavailable(format!("the agent of {node} has not answered yet")))?)
    }
}

fn fault(node: &str, status: Status) -> Fault {
    match faults::fault(status) {
        Fault::Disk(why) => Fault::Disk(format!("on {node}, {why}")),
        other => Fault::Unavailable(format!("the spool copy on {node} is unavailable: {other}")),
    }
}

impl Peer {
    fn reply<T>(&self, outcome: std::result::Result<Response<T>, Status>) -> Result<T> {
        outcome.map(Response::into_inner).map_err(|status| fault(&self.node, status))
    }

    async fn write(&self, first: WriteSpoolRequest) -> Result<Box<dyn SegmentFile>> {
        let (records, receiver) = mpsc::channel(2);
        let requests = futures::stream::iter([first]).chain(ReceiverStream::new(receiver));
        let syncs = self.reply(self.client.clone().write_spool(requests).await)?;
        Ok(Box::new(PeerFile { node: self.node.clone(), records, syncs }))
    }
}

#[async_trait]
impl Keeper for Peer {
    async fn create(&self, id: SegmentId, expected_bytes: u64) -> Result<Box<dyn SegmentFile>> {
        self.write(WriteSpoolRequest { id: Some(id), expected_bytes, ..WriteSpoolRequest::default() }).await
    }

    async fn extend(&self, id: SegmentId, after: u32) -> Result<Box<dyn SegmentFile>> {
        self.write(WriteSpoolRequest { id: Some(id), after: Some(after), ..WriteSpoolRequest::default() }).await
    }

    async fn read(&self, id: SegmentId, skip: u32) -> Result<Records> {
        let records = self.reply(self.client.clone().read_spool(ReadSpoolRequest { id: Some(id), skip }).await)?;
        let node = self.node.clone();
        Ok(records.map(move |next| next.map(|next| next.record).map_err(|status| fault(&node, status))).boxed())
    }

    async fn scan(&self, key: &str) -> Result<ScanSpoolResponse> {
        self.reply(self.client.clone().scan_spool(ScanSpoolRequest { key: key.into() }).await)
    }

    async fn trim(&self, key: &str, segments: Vec<u32>) -> Result<()> {
        self.reply(self.client.clone().trim_spool(TrimSpoolRequest { key: key.into(), segments }).await).map(drop)
    }

    async fn remove(&self, key: &str) -> Result<()> {
        self.reply(self.client.clone().drop_spool(DropSpoolRequest { key: key.into() }).await).map(drop)
    }
}

#[async_trait]
impl SegmentFile for PeerFile {
    async fn append(&mut self, record: Bytes, sync: bool) -> Result<()> {
        let request = WriteSpoolRequest { record, sync, ..WriteSpoolRequest::default() };
        // The peer speaks unasked only to say that it has failed.
        let answer = tokio::select! {
            biased;
            answer = self.syncs.message() => answer.map(|_| None),
            sent = self.records.send(request) => match sent {
                Ok(()) if !sync => return Ok(()),
                _ => self.syncs.message().await,
            },
        };
        let synced = answer.and_then(|answer| answer.ok_or_else(|| Status::unavailable("it ended the stream")));
        synced.map(drop).map_err(|status| fault(&self.node, status))
    }
}
