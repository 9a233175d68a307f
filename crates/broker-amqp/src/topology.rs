//! Declares, binds and deletes, and reads a temporary queue.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use quorate_core::{Fault, Result};
use quorate_engine::broker::{self, Place};
use quorate_engine::stage::record;
use quorate_proto::v1::value::Kind;
use quorate_proto::v1::{Argument, Binding, Declaration};
use serde_json::{Map, Value, json};
use tokio::time::Instant;

use crate::amqp::{AmqpError, Channel, method};
use crate::management::ApiError;
use crate::own;
use crate::session::Session;
use crate::view;

/// The broker gives one status to what it will never do and to what a node that is starting or stopping cannot.
const DECLARE_TRIES: u32 = 4;
const DECLARE_RETRY: Duration = Duration::from_secs(1);

pub struct QueueChannel {
    session: Arc<Session>,
    channel: Channel,
    queue: String,
    /// Leads the queues that are declared.
    node: String,
}

impl QueueChannel {
    pub async fn open(session: Arc<Session>, at: Place<'_>, node: &str) -> Result<Self> {
        let channel = session.connections.control.channel_of(at.key).await?;
        Ok(Self { session, channel, queue: at.queue.into(), node: node.into() })
    }

    async fn call(&mut self, frames: Vec<u8>) -> Result<()> {
        Ok(self.channel.call(frames).await?)
    }
}

fn as_json(argument: &Argument) -> Result<(String, Value)> {
    let value = match argument.value.as_ref().and_then(|value| value.kind.as_ref()) {
        Some(Kind::Integer(number)) => Some(json!(number)),
        Some(Kind::Text(text)) => Some(json!(text)),
        Some(Kind::Flag(flag)) => Some(json!(flag)),
        Some(Kind::Other(text)) => serde_json::from_str(text).ok(),
        None => None,
    };
    let unknown = || Fault::Refused(format!("the argument {:?} has no form in the management API", argument.name));
    Ok((argument.name.clone(), value.ok_or_else(unknown)?))
}

/// An argument whose AMQP form is unknown would be left out, and the binding would then match other messages.
pub fn require_copyable<'a>(bindings: impl IntoIterator<Item = &'a Binding>) -> Result<()> {
    match bindings.into_iter().find(|binding| binding.arguments.iter().any(|argument| argument.encoded.is_empty())) {
        Some(Binding { source, .. }) => Err(Fault::Refused(format!(
            "its binding to {source:?} has an argument that only agents can copy: remove that binding"
        ))),
        None => Ok(()),
    }
}

#[async_trait]
impl broker::Channel for QueueChannel {
    /// By the management API, since AMQP would put every leader on the node that the connection happens to have.
    async fn declare_queue(&mut self, declaration: &Declaration) -> Result<()> {
        let Self { session, queue, node, .. } = self;
        let Declaration { durable, auto_delete, arguments, .. } = declaration;
        let arguments = arguments.iter().map(as_json).collect::<Result<Map<_, _>>>()?;
        let body = json!({"durable": durable, "auto_delete": auto_delete, "arguments": arguments, "node": node});
        for tries in 1.. {
            let outcome = session.management.put(&["queues", &session.vhost, queue], &body).await;
            // One that failed may have been left half made, or may yet be saved.
            session.note_declaration(queue, outcome.is_ok());
            let why = match outcome {
                Ok(()) => break,
                Err(ApiError::Rejected(why)) => why,
                Err(other) => return Err(Fault::unavailable(other)),
            };
            if why.contains("inequivalent") {
                return Err(Fault::Stale(why));
            }
            if view::nodes(&session.management).await?.iter().any(|node| !node.running) {
                return Err(Fault::Unavailable(why));
            }
            if tries == DECLARE_TRIES || why.contains("invalid arg") {
                return Err(ApiError::Rejected(why).into());
            }
            tokio::time::sleep(DECLARE_RETRY).await;
        }
        Ok(())
    }

    async fn delete_queue(&mut self, if_empty: bool) -> Result<()> {
        if let Some(refusal) = self.session.memory().irreplaceable.get(&self.queue) {
            return Err(refusal.clone());
        }
        match self.channel.call(method::delete_queue(&self.queue, if_empty)).await {
            Err(AmqpError::Closed { code: AmqpError::PRECONDITION_FAILED, text }) => return Err(Fault::Stale(text)),
            other => other?,
        }
        let mut memory = self.session.memory();
        memory.deleted_at.extend((!if_empty).then(|| (self.queue.clone(), Instant::now())));
        memory.declared.remove(&self.queue);
        memory.settled.insert(self.queue.clone());
        memory.unplugged.insert(self.queue.clone());
        Ok(())
    }

    async fn purge_queue(&mut self) -> Result<()> {
        self.call(method::purge_queue(&self.queue)).await
    }

    async fn bind(&mut self, bindings: &[&Binding]) -> Result<()> {
        require_copyable(bindings.iter().copied())?;
        let bind = |(count, binding)| method::bind_queue(&self.queue, binding, count == bindings.len());
        let frames: Vec<_> = (1..).zip(bindings.iter().copied()).flat_map(bind).collect();
        let outcome = if frames.is_empty() { Ok(()) } else { self.call(frames).await };
        self.session.note_binding();
        outcome
    }

    async fn bind_placeholder(&mut self, exchange: &str, like: &[&Binding]) -> Result<()> {
        self.call(method::declare_exchange(exchange, "fanout", false)).await?;
        for binding in like {
            self.call(method::bind_exchange(exchange, binding)).await?;
        }
        Ok(())
    }

    async fn delete_exchange(&mut self, exchange: &str) -> Result<()> {
        self.call(method::delete_exchange(exchange)).await
    }

    async fn get_record(&mut self) -> Result<Option<(u64, Bytes)>> {
        let got = self.channel.get(&self.queue, record::MAX_BYTES).await?;
        got.map(|got| Ok((got.tag, own::record(got)?))).transpose()
    }

    async fn requeue(&mut self, tag: u64) -> Result<()> {
        Ok(self.channel.send(method::requeue(tag))?)
    }

    async fn close(self: Box<Self>) -> Result<()> {
        Ok(self.channel.close().await?)
    }
}
