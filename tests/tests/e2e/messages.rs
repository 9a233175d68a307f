//! Every message comes through as it was.

use anyhow::Result;
use futures::StreamExt;
use lapin::BasicProperties;
use lapin::options::BasicRejectOptions;
use lapin::types::{AMQPValue, DecimalValue, FieldTable};
use quorate_tests::{Client, Message, USERNAME, backlog, table, text};
use serde_json::json;

use crate::runner::shared;
use crate::support::STAGES;
use crate::support::raw::{RawClient, RawMessage, long, short};
use crate::support::traffic::dead_letters_to;

const REJECT: BasicRejectOptions = BasicRejectOptions { requeue: false };

/// A value of each AMQP type, also inside an array and a table.
pub fn every_type() -> FieldTable {
    let flat = table([
        ("bool", AMQPValue::Boolean(true)),
        ("i8", AMQPValue::ShortShortInt(-8)),
        ("u8", AMQPValue::ShortShortUInt(200)),
        ("i16", AMQPValue::ShortInt(-1600)),
        ("u16", AMQPValue::ShortUInt(60_000)),
        ("i32", AMQPValue::LongInt(-32)),
        ("u32", AMQPValue::LongUInt(4_000_000_000)),
        ("i64", AMQPValue::LongLongInt(i64::MIN)),
        ("f32", AMQPValue::Float(1.5)),
        ("f64", AMQPValue::Double(-0.1)),
        ("decimal", AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 1999 })),
        ("text", text("grüße")),
        ("binary text", AMQPValue::LongString(vec![0xFF, 0, 0xFE].into())),
        ("timestamp", AMQPValue::Timestamp(1_700_000_000)),
        ("bytes", AMQPValue::ByteArray(vec![0, 0xCE, 0xFF].into())),
        ("void", AMQPValue::Void),
    ]);
    let mut items: Vec<_> = flat.inner().values().cloned().collect();
    items.push(AMQPValue::FieldTable(flat.clone()));
    let array = AMQPValue::FieldArray(items.into());
    let mut all = flat;
    all.insert("table".into(), AMQPValue::FieldTable(table([("inner", array.clone())])));
    all.insert("array".into(), array);
    all
}

#[test]
fn every_property_and_header_type_is_kept() {
    shared(async |cluster| {
        let properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_content_encoding("gzip".into())
            .with_headers(every_type())
            .with_delivery_mode(2)
            .with_priority(200)
            .with_correlation_id("request-7".into())
            .with_reply_to("replies".into())
            .with_expiration("3600000".into())
            .with_message_id("message-7".into())
            .with_timestamp(1_700_000_000)
            .with_type("order.created".into())
            .with_user_id(USERNAME.into())
            .with_app_id("checkout".into())
            .with_cluster_id("east".into());
        for staging in STAGES {
            let host = cluster.vhost().await?;
            let mut messages = host.load("orders", 20, 64).await?;
            let client = host.connect().await?;
            client.bind("orders", "amq.fanout", "", table([])).await?;
            for (exchange, key) in [("", "orders"), ("amq.fanout", "order.new"), ("amq.fanout", ""), ("", "orders")] {
                let full = Message::new(key, (0..=255).collect::<Vec<u8>>()).with(|_| properties.clone());
                let transient = Message::new(key, "transient").with(|properties| properties.with_delivery_mode(1));
                messages.extend([full, transient]);
                client.publish(exchange, &messages[messages.len() - 2..]).await?;
            }
            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;

            let client = host.connect().await?;
            assert_eq!(client.next("orders").await?.exchange.as_str(), "", "the default exchange is kept");
            host.expect("orders", "quorum", &messages[1..]).await?;
        }
        Ok(())
    });
}

#[test]
fn identical_empty_and_bare_messages_all_arrive() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("orders", table([])).await?;
        let twin = Message::new("orders", "same").with(|properties| properties.with_message_id("one".into()));
        let empty = Message::new("orders", "");
        let bare = empty.clone().with(|_| BasicProperties::default());
        let empty_table = empty.clone().with(|properties| properties.with_headers(table([])));
        let messages = [vec![twin; 100], vec![empty; 10], vec![bare; 10], vec![empty_table; 10]].concat();
        host.publish("", &messages).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("orders", "quorum", &messages).await
    });
}

#[test]
fn unacknowledged_messages_keep_their_place() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let messages = host.load("orders", 100, 64).await?;
        let client = host.connect_to(1).await?;
        client.channel.basic_qos(30, Default::default()).await?;
        let consumer = client.channel.basic_consume("orders".into(), "".into(), Default::default(), table([])).await?;
        assert_eq!(consumer.clone().take(30).count().await, 30);

        cluster.migrate(&host, &[]).await?.exited(0)?;
        client.disconnected().await?;
        host.expect("orders", "quorum", &messages).await
    });
}

#[test]
fn a_message_rejected_afterwards_is_dead_lettered_by_its_own_key() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("orders", table([("x-dead-letter-exchange", text("amq.topic"))])).await?;
        host.declare("failed", table([])).await?;
        let client = host.connect().await?;
        client.bind("orders", "amq.direct", "order.new", table([])).await?;
        client.bind("failed", "amq.topic", "order.*", table([])).await?;
        client.publish("amq.direct", &[Message::new("order.new", "first")]).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        let client = host.connect().await?;
        client.next("orders").await?.reject(REJECT).await?;
        assert_eq!(client.next("failed").await?.data, b"first");
        Ok(())
    });
}

#[test]
fn a_cc_header_is_kept_and_routes_nowhere() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.mirror("^orders$").await?;
        host.declare("orders", table([])).await?;
        host.declare("copies", table([])).await?;
        let headers = table([("CC", AMQPValue::FieldArray(vec![text("copies")].into()))]);
        let messages = vec![Message::new("orders", "first").with(|properties| properties.with_headers(headers)); 5];
        host.publish("", &messages).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("orders", "quorum", &messages).await?;
        host.expect("copies", "classic", &messages).await
    });
}

#[test]
fn short_strings_that_are_not_utf8_are_kept() {
    const HEADERS_MODE_AND_CORRELATION_ID: [u8; 2] = [0b0011_0100, 0];
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("orders", table([])).await?;
        host.connect().await?.bind("orders", "amq.fanout", "", table([])).await?;
        let headers = long(&[short(b"name\xFF"), b"S".to_vec(), long(b"value")].concat());
        let message = RawMessage {
            routing_key: b"key\xC3\x28".to_vec(),
            properties: [&HEADERS_MODE_AND_CORRELATION_ID[..], &headers, &[2], &short(b"\x80\x00\xFE")].concat(),
            body: b"body".to_vec(),
        };
        RawClient::connect(&host, 0).await?.with_channel().await?.publish("amq.fanout", &message).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        assert_eq!(RawClient::connect(&host, 0).await?.with_channel().await?.take("orders").await?, message);
        host.expect("orders", "quorum", &[]).await
    });
}

#[test]
fn a_huge_message_keeps_its_place() {
    shared(async |cluster| {
        let messages = [backlog("videos", 1, 10), backlog("videos", 1, 60 << 20), backlog("videos", 1, 20)].concat();
        for staging in STAGES {
            let host = cluster.vhost().await?;
            host.declare("videos", table([])).await?;
            host.publish("", &messages).await?;
            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;
            host.expect("videos", "quorum", &messages).await?;
        }
        Ok(())
    });
}

#[test]
fn a_priority_queue_keeps_its_order_of_delivery() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("jobs", table([("x-max-priority", AMQPValue::LongInt(5))])).await?;
        let prioritise = |(message, priority): (Message, u8)| message.with(|old| old.with_priority(priority));
        let priorities = [0, 5, 2, 2, 1, 4, 3].into_iter().cycle();
        let mut messages: Vec<_> = backlog("jobs", 200, 64).into_iter().zip(priorities).map(prioritise).collect();
        host.publish("", &messages).await?;

        cluster.migrate(&host, &[]).await?.exited(3)?.says("priority-dropped")?;
        cluster.migrate(&host, &["--accept", "priority-dropped"]).await?.exited(0)?;

        assert_eq!(host.queue("jobs").await?["arguments"], json!({"x-queue-type": "quorum"}));
        messages.sort_by_key(|message| std::cmp::Reverse(*message.properties.priority()));
        host.expect("jobs", "quorum", &messages).await
    });
}

/// Rejects the head of `work`, and takes it from `parked`.
async fn fail_once(client: &Client) -> Result<Message> {
    client.next("work").await?.reject(REJECT).await?;
    let delivery = client.next("parked").await?;
    delivery.ack(Default::default()).await?;
    Ok(Message { routing_key: "work".into(), ..delivery.into() })
}

fn deaths(message: &Message) -> Option<i64> {
    let history = message.properties.headers().as_ref()?.inner().get("x-death")?.as_array()?;
    history.as_slice().first()?.as_field_table()?.inner().get("count")?.as_long_long_int()
}

#[test]
fn the_count_of_deaths_goes_on() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("work", dead_letters_to("parked")).await?;
        host.declare("parked", table([])).await?;
        let client = host.connect().await?;
        client.publish("", &[Message::new("work", "poison")]).await?;
        for count in 1..=2 {
            let message = fail_once(&client).await?;
            assert_eq!(deaths(&message), Some(count));
            client.publish("", &[message]).await?;
        }
        client.close().await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        assert_eq!(deaths(&fail_once(&host.connect().await?).await?), Some(3));
        host.expect("work", "quorum", &[]).await
    });
}
