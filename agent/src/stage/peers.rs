//! The other agents, as keepers of spool copies.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::stream::{BoxStream, StreamExt};
use quorate_proto::v1::spool_service_client::SpoolServiceClient;
use quorate_proto::v1::{
    DropSpoolRequest, ReadSpoolRequest, ScanSpoolRequest, ScanSpoolResponse, SegmentId, TrimSpoolRequest,
    WriteSpoolRequest, WriteSpoolResponse,
};
use quorate_service::transport::{Connection, Security};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::record;
use crate::fault::{Fault, Result};

type Client = SpoolServiceClient<Connection>;

#[derive(Default)]
pub struct Peers {
    /// By node, with the URL.
    clients: Mutex<BTreeMap<String, (String, Client)>>,
}

impl Peers {
    pub fn learn(&self, urls: &BTreeMap<String, String>, security: &Security) -> anyhow::Result<()> {
        let mut clients = self.clients();
        for (node, url) in urls {
            if clients.get(node).is_none_or(|(known, _)| known != url) {
                let client = Client::new(security.connect(url)?).max_decoding_message_size(2 * record::MAX_BYTES);
                clients.insert(node.clone(), (url.clone(), client));
            }
        }
        Ok(())
    }

    fn clients(&self) -> MutexGuard<'_, BTreeMap<String, (String, Client)>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn client(&self, node: &str) -> Result<Client> {
        let client = self.clients().get(node).map(|(_, client)| client.clone());
        client.ok_or_else(|| Fault::Unavailable(format!("the agent of {node} has not answered yet")))
    }

    pub(super) async fn create(&self, node: &str, id: SegmentId, expected_bytes: u64) -> Result<PeerFile> {
        let (records, receiver) = mpsc::channel(2);
        let first = WriteSpoolRequest { id: Some(id), expected_bytes, ..WriteSpoolRequest::default() };
        let requests = futures::stream::iter([first]).chain(ReceiverStream::new(receiver));
        let syncs = self.client(node)?.write_spool(requests).await.map_err(|status| Fault::from_peer(node, &status))?;
        Ok(PeerFile { node: node.into(), records, syncs: syncs.into_inner() })
    }

    pub(super) async fn read(&self, node: &str, id: SegmentId, skip: u32) -> Result<BoxStream<'static, Result<Bytes>>> {
        let response = self.client(node)?.read_spool(ReadSpoolRequest { id: Some(id), skip }).await;
        let node = node.to_owned();
        let records = response.map_err(|status| Fault::from_peer(&node, &status))?.into_inner();
        Ok(records.map(move |next| next.map(|next| next.record).map_err(|s| Fault::from_peer(&node, &s))).boxed())
    }

    pub(super) async fn scan(&self, node: &str, key: &str) -> Result<ScanSpoolResponse> {
        let response = self.client(node)?.scan_spool(ScanSpoolRequest { key: key.into() }).await;
        response.map(tonic::Response::into_inner).map_err(|status| Fault::from_peer(node, &status))
    }

    pub(super) async fn trim(&self, node: &str, key: &str, segments: Vec<u32>) -> Result<()> {
        let response = self.client(node)?.trim_spool(TrimSpoolRequest { key: key.into(), segments }).await;
        response.map(drop).map_err(|status| Fault::from_peer(node, &status))
    }

    pub async fn remove(&self, node: &str, key: &str) -> Result<()> {
        let response = self.client(node)?.drop_spool(DropSpoolRequest { key: key.into() }).await;
        response.map(drop).map_err(|status| Fault::from_peer(node, &status))
    }
}

/// A segment being written on another agent.
pub struct PeerFile {
    node: String,
    records: mpsc::Sender<WriteSpoolRequest>,
    syncs: Streaming<WriteSpoolResponse>,
}

impl PeerFile {
    pub async fn append(&mut self, record: Bytes, sync: bool) -> Result<()> {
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
        synced.map(drop).map_err(|status| Fault::from_peer(&self.node, &status))
    }
}
