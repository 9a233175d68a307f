//! An application's AMQP connection. It is lapin, and shares no code with the agent.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties, ExchangeKind};
use tokio::time::timeout;

use crate::wait::patience;
use crate::{Message, eventually};

/// Messages in flight while loading or reading.
const WINDOW: u16 = 2000;

/// An AMQP table.
pub fn table<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

/// An AMQP string.
pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// A connection with one channel, in confirm mode.
pub struct Client {
    pub connection: Connection,
    pub channel: Channel,
    /// The index of the node that it is connected to.
    pub node: usize,
}

impl Client {
    pub(crate) async fn connect(uri: AMQPUri, node: usize) -> Result<Self> {
        let connection = timeout(patience(), Connection::connect_uri(uri, ConnectionProperties::default())).await??;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self { connection, channel, node })
    }

    /// Declares a durable queue, led by this client's node.
    pub async fn declare(&self, queue: &str, arguments: FieldTable) -> Result<()> {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(queue.into(), options, arguments).await?;
        Ok(())
    }

    /// Declares a durable exchange.
    pub async fn exchange(&self, name: &str, kind: &str) -> Result<()> {
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        Ok(self.channel.exchange_declare(name.into(), ExchangeKind::Custom(kind.into()), options, table([])).await?)
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str, arguments: FieldTable) -> Result<()> {
        Ok(self
            .channel
            .queue_bind(queue.into(), exchange.into(), key.into(), QueueBindOptions::default(), arguments)
            .await?)
    }

    /// Publishes in order, and fails unless the broker confirms every message.
    pub async fn publish(&self, exchange: &str, messages: &[Message]) -> Result<()> {
        let publishes = messages.iter().map(async |Message { routing_key, properties, body }| {
            let options = BasicPublishOptions::default();
            let confirm = self
                .channel
                .basic_publish(exchange.into(), routing_key.as_str().into(), options, body, properties.clone())
                .await?;
            ensure!(confirm.await?.is_ack(), "the broker refused a message for {routing_key}");
            Ok(())
        });
        // Lapin queues a publish when it is first polled, and `buffered` first polls in order.
        let mut confirms = futures::stream::iter(publishes).buffered(WINDOW.into());
        while let Some(confirmed) = timeout(patience(), confirms.next()).await.context("no confirm came")? {
            confirmed?;
        }
        Ok(())
    }

    /// Ready messages. A quorum queue whose leader is slow says 0.
    pub async fn depth(&self, queue: &str) -> Result<u32> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        Ok(self.channel.queue_declare(queue.into(), options, table([])).await?.message_count())
    }

    /// Takes one message and leaves it unacknowledged.
    pub async fn get(&self, queue: &str) -> Result<Option<Delivery>> {
        Ok(self.channel.basic_get(queue.into(), Default::default()).await?.map(|message| message.delivery))
    }

    /// Waits for one message and leaves it unacknowledged.
    pub async fn next(&self, queue: &str) -> Result<Delivery> {
        eventually(&format!("a message in {queue}"), async || self.get(queue).await?.context("it is empty")).await
    }

    /// Empties a queue.
    pub async fn take_all(&self, queue: &str) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let depth = self.depth(queue).await? as usize;
        if depth > 0 {
            self.channel.basic_qos(WINDOW, Default::default()).await?;
            let mut consumer =
                self.channel.basic_consume(queue.into(), "".into(), Default::default(), table([])).await?;
            let mut cancelled = false;
            loop {
                // The depth counts expired messages too, so silence also ends the consumer.
                let silent = match timeout(Duration::from_secs(2), consumer.next()).await {
                    Ok(None) => break,
                    Ok(Some(delivery)) => {
                        let delivery = delivery?;
                        if messages.len() % 200 == 0 {
                            delivery.ack(BasicAckOptions { multiple: true }).await?;
                        }
                        messages.push(delivery.into());
                        false
                    }
                    Err(_) => true,
                };
                if !cancelled && (silent || messages.len() >= depth) {
                    self.channel.basic_cancel(consumer.tag().as_str().into(), Default::default()).await?;
                    cancelled = true;
                }
            }
        }
        // Only a get is exact about the end. It also waits for the acknowledgements before it, which a classic queue
        // would otherwise drop if it heard of the channel's closing first.
        loop {
            self.channel.basic_ack(0, BasicAckOptions { multiple: true }).await?;
            let Some(delivery) = self.get(queue).await? else { return Ok(messages) };
            messages.push(delivery.into());
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.status().connected()
    }

    /// Waits until the broker has closed the connection.
    pub async fn disconnected(&self) -> Result<()> {
        eventually("the client to be closed", async || (!self.is_connected()).then_some(()).context("it is open")).await
    }

    pub async fn close(self) -> Result<()> {
        // Closing the channel first makes the broker finish with its acknowledgements.
        self.channel.close(200, "done".into()).await?;
        Ok(self.connection.close(200, "done".into()).await?)
    }
}

impl From<Delivery> for Message {
    fn from(delivery: Delivery) -> Self {
        let properties = if delivery.redelivered { uncounted(delivery.properties) } else { delivery.properties };
        Self { routing_key: delivery.routing_key.to_string(), properties, body: delivery.data }
    }
}

/// A quorum queue adds its count to a redelivery, with a header table if there was none. It is no part of the message.
fn uncounted(properties: BasicProperties) -> BasicProperties {
    let mut headers = properties.headers().as_ref().map(|table| table.inner().clone()).unwrap_or_default();
    if headers.remove("x-delivery-count").is_none() {
        return properties;
    }
    let mut kept = BasicProperties::default();
    macro_rules! keep {
        ($($get:ident $set:ident),*) => {
            $(if let Some(value) = properties.$get() { kept = kept.$set(value.to_owned()) })*
        };
    }
    keep!(
        content_type with_content_type, content_encoding with_content_encoding, delivery_mode with_delivery_mode,
        priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to, expiration with_expiration,
        message_id with_message_id, timestamp with_timestamp, kind with_type, user_id with_user_id, app_id with_app_id,
        cluster_id with_cluster_id
    );
    if headers.is_empty() { kept } else { kept.with_headers(headers.into()) }
}
