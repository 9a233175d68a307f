//! A session that declares, binds and deletes, and reads a temporary queue.

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::Result;
use quorate_engine::broker::Channel;
use quorate_proto::v1::{Binding, Declaration};
use serde_json::{Value, json};

use crate::link::Link;
use crate::packet::{Packet, unexpected};

/// Above every record of a stage.
const MAX_RECORD_BYTES: usize = 32 << 20;

pub struct QueueChannel(pub Link);

impl QueueChannel {
    async fn call(&mut self, request: Value) -> Result<Packet> {
        self.0.send(request.to_string().as_bytes(), &[]).await?;
        self.0.next().await
    }

    pub async fn order(&mut self, request: Value) -> Result<()> {
        match self.call(request).await? {
            Packet::End => Ok(()),
            _ => Err(unexpected()),
        }
    }
}

#[async_trait]
impl Channel for QueueChannel {
    async fn declare_queue(&mut self, declaration: &Declaration) -> Result<()> {
        let Declaration { durable, auto_delete, arguments, .. } = declaration;
        self.order(json!({"op": "declare", "durable": durable, "auto_delete": auto_delete, "arguments": arguments}))
            .await
    }

    async fn delete_queue(&mut self, if_empty: bool) -> Result<()> {
        self.order(json!({"op": "delete", "if_empty": if_empty})).await
    }

    async fn purge_queue(&mut self) -> Result<()> {
        self.order(json!({"op": "purge"})).await
    }

    async fn bind(&mut self, bindings: &[&Binding]) -> Result<()> {
        self.order(json!({"op": "bind", "bindings": bindings})).await
    }

    async fn bind_placeholder(&mut self, exchange: &str, like: &[&Binding]) -> Result<()> {
        self.order(json!({"op": "bind_placeholder", "exchange": exchange, "bindings": like})).await
    }

    async fn delete_exchange(&mut self, exchange: &str) -> Result<()> {
        self.order(json!({"op": "delete_exchange", "exchange": exchange})).await
    }

    async fn get_record(&mut self) -> Result<Option<(u64, Bytes)>> {
        match self.call(json!({"op": "get", "max_bytes": MAX_RECORD_BYTES})).await? {
            Packet::Record { tag, body } => Ok(Some((tag, body))),
            Packet::End => Ok(None),
            _ => Err(unexpected()),
        }
    }

    async fn requeue(&mut self, tag: u64) -> Result<()> {
        self.order(json!({"op": "requeue", "tag": tag})).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.0.close().await
    }
}
