//! Queues that move give what their twin gives, which got the same messages and was left alone.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lapin::types::AMQPValue;
use quorate_tests::{Cluster, Launch, Message, Vhost, eventually, table, text};
use serde_json::{Value, json};

use super::{EARLY, QUEUE, SPOOL, browsing, consuming};
use crate::runner::shared;
use crate::support::mqtt::Device;
use crate::support::protocols::{Session, string};
use crate::support::{amqp10, set_broker_setting, set_plugin};

/// One set of queues is read after the migration, and the other after its rollback.
const SETS: [(&str, &str); 2] = [("there", "quorum"), ("back", "classic")];
const TWIN: &str = "still-twin";
const TTL_MS: u64 = 3_600_000;
const MAX_MESSAGE_BYTES: usize = 100_000;
/// As many as [`publish_every_kind`] publishes.
const KINDS: usize = 9;

/// Above AMQP's 255 bytes.
fn long_topic() -> String {
    "site/".repeat(60) + "door"
}

async fn publish_every_kind(host: &Vhost, mqtt: u8) -> Result<()> {
    let route = |header, key| table([(header, AMQPValue::FieldArray(vec![text(key)].into()))]);
    let client = host.connect_as(2, "billing", "billing").await?;
    let blind_copy = Message::new("memo", "blind copy").with(|it| it.with_headers(route("BCC", "secret")));
    client.publish("amq.topic", &[blind_copy]).await?;
    // The broker's own record of a death, which it keeps beside the header.
    client.publish("", &[Message::new("still-dying", "has died")]).await?;
    client.next("still-dying").await?.reject(Default::default()).await?;
    eventually("the dead letter", async || (client.depth(TWIN).await? == 2).then_some(()).context("none came")).await?;
    let messages = [
        Message::new("memo", "open copy").with(|it| it.with_headers(route("CC", "public")).with_timestamp(1)),
        Message::new("invoice", "another user's").with(|it| it.with_user_id("billing".into())),
        Message::new("video", vec![b'v'; 2 * MAX_MESSAGE_BYTES]),
    ];
    client.publish("amq.topic", &messages).await?;
    client.close().await?;

    // A payload format, a content type, a response topic, correlation data, and one user property twice.
    let user = |value| [vec![0x26], string("unit"), string(value)].concat();
    let texts = [(0x03, "text/plain"), (0x08, "replies/door"), (0x09, "\0request")];
    let texts = texts.map(|(id, value)| [vec![id], string(value)].concat());
    let properties = [vec![0x01, 1], texts.concat(), user("bar"), user("psi")].concat();
    let mut sensor = Device::connect(host, mqtt, "sensor").await?;
    sensor.publish("sensors/door", &properties, b"open").await?;
    sensor.publish(&long_topic(), &[], b"shut").await?;
    sensor.disconnect().await?;

    Session::stomp(host, 1).await?.stomp_send("/topic/news", "section:sport", "by STOMP").await?;
    amqp10::send(host, "/exchange/amq.topic/parcel", "by AMQP 1.0").await
}

/// A virtual host, and what its twins gave.
struct Scene {
    host: Vhost,
    mqtt: u8,
    loading: (Instant, Instant),
    deliveries: Vec<Value>,
    packets: Vec<Vec<u8>>,
}

impl Scene {
    async fn load(cluster: &mut Cluster) -> Result<Self> {
        let host = cluster.vhost().await?;
        host.mirror("^(?!.*still-)").await?;
        host.admit("billing").await?;
        let (mqtt, client) = (Device::newest_version(&host).await?, host.connect().await?);
        let dead_letters_by = |exchange| table([("x-dead-letter-exchange", text(exchange))]);
        client.declare("still-dying", dead_letters_by("amq.topic")).await?;
        client.declare("still-secret", table([])).await?;
        client.bind("still-secret", "amq.direct", "secret", table([])).await?;
        for name in [TWIN, SETS[0].0, SETS[1].0] {
            host.declare(name, dead_letters_by("amq.direct")).await?;
            client.bind(name, "amq.topic", "#", table([])).await?;
            let mut device = Device::connect(&host, mqtt, name).await?;
            device.subscribe("#", 1, 1).await?;
            device.subscribe(&long_topic(), 1, 2).await?;
            device.disconnect().await?;
        }
        for (name, _) in SETS {
            let (timed, mut arguments) = (format!("{name}-timed"), dead_letters_by("amq.direct"));
            arguments.insert("x-message-ttl".into(), AMQPValue::LongLongInt(TTL_MS as i64));
            host.declare(&timed, arguments).await?;
            client.bind(&timed, "amq.topic", "#", table([])).await?;
        }
        client.close().await?;

        let started = Instant::now();
        publish_every_kind(&host, mqtt).await?;
        let loading = (started, Instant::now());
        let mut scene = Self { host, mqtt, loading, deliveries: Vec::new(), packets: Vec::new() };
        (scene.deliveries, scene.packets) = (scene.read(TWIN).await?, scene.resume(TWIN).await?);
        scene.is_varied()?;
        Ok(scene)
    }

    /// Fails unless the twin shows what the comparisons are meant to cover.
    fn is_varied(&self) -> Result<()> {
        let shown = json!(self.deliveries).to_string();
        for part in ["x-death", "timestamp_in_ms", r#""user_id":"billing""#, "x-amqp-1.0", "sport", "site.site"] {
            ensure!(shown.contains(part), "no {part} in {}", brief(&json!(self.deliveries)));
        }
        ensure!(self.mqtt == 4 || self.packets.iter().any(|packet| packet.ends_with(b"open") && packet.len() > 70));
        Ok(())
    }

    /// Empties a queue, and gives all but its head.
    async fn read(&self, queue: &str) -> Result<Vec<Value>> {
        // No consumer is shown a `BCC` key, but it routes the dead letter.
        let client = self.host.connect().await?;
        client.next(queue).await?.reject(Default::default()).await?;
        let secret = client.next("still-secret").await.with_context(|| format!("{queue} lost a route"))?;
        ensure!(secret.data == b"blind copy");
        secret.ack(Default::default()).await?;
        ensure!(client.get("still-secret").await?.is_none());
        client.close().await?;

        // Only HTTP shows a routing key of any length.
        let all = json!({"count": KINDS, "ackmode": "ack_requeue_false", "encoding": "auto"});
        let found = self.host.management.post(&["queues", &self.host.name, queue, "get"], all).await?;
        let deliveries: Vec<Value> = serde_json::from_value(found)?;
        ensure!(deliveries.len() == KINDS - 1, "{queue} held {}", brief(&json!(deliveries)));
        Ok(deliveries)
    }

    async fn resume(&self, id: &str) -> Result<Vec<Vec<u8>>> {
        let (mut device, mut packets) = (Device::connect(&self.host, self.mqtt, id).await?, Vec::new());
        for _ in 0..KINDS {
            packets.push(device.take().await.with_context(|| format!("in the session {id}"))?);
        }
        device.disconnect().await?;
        Ok(packets)
    }

    /// `moved` is when the last move began.
    async fn expect(&self, (name, kind): (&str, &str), moved: Instant) -> Result<()> {
        let (timed, session) = (format!("{name}-timed"), format!("mqtt-subscription-{name}qos1"));
        let queues = self.host.queues().await?;
        ensure!([name, &timed, &session].iter().all(|queue| queues[*queue]["type"] == kind), "{queues:?}");
        self.compare(name, &self.read(name).await?)?;

        let mut deliveries = self.read(&timed).await?;
        let waited = (moved - self.loading.1).as_millis() as u64..=self.loading.0.elapsed().as_millis() as u64;
        for delivery in &mut deliveries {
            let left = delivery["properties"].as_object_mut().and_then(|properties| properties.remove("expiration"));
            let left: u64 = left.as_ref().and_then(Value::as_str).context("a message lost its deadline")?.parse()?;
            ensure!(waited.contains(&(TTL_MS - left)), "{left} ms are left after {waited:?}");
        }
        self.compare(&timed, &deliveries)?;

        for (found, expected) in self.resume(name).await?.iter().zip(&self.packets) {
            let [shown, twin] = [found, expected].map(|packet| packet.escape_ascii().to_string());
            ensure!(found == expected, "the session {name} gave\n{shown:.900}, and its twin\n{twin:.900}");
        }
        Ok(())
    }

    fn compare(&self, queue: &str, deliveries: &[Value]) -> Result<()> {
        for (found, expected) in deliveries.iter().zip(&self.deliveries) {
            ensure!(found == expected, "{queue} gave\n{}, and its twin\n{}", brief(found), brief(expected));
        }
        Ok(())
    }

    async fn migrate_and_roll_back(&self, cluster: &Cluster, way: [&str; 2]) -> Result<()> {
        let (topology, moved) = (self.host.topology().await?, Instant::now());
        cluster.migrate(&self.host, &[way, ["--accept", "message-ttl"]].concat()).await?.exited(0)?;
        self.expect(SETS[0], moved).await?;
        self.host.expect_topology(&topology).await?;

        let moved = Instant::now();
        cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
        self.expect(SETS[1], moved).await.context("after the rollback")?;
        self.host.expect_topology(&topology).await
    }
}

fn brief(value: &Value) -> String {
    value.to_string().replace(&"v".repeat(1000), "")
}

/// Has every node stamp each message that is published, over any stamp that it has.
async fn set_interceptors(cluster: &Cluster, are_on: bool) -> Result<()> {
    let list = if are_on { "[{set_header_timestamp, true}, {set_header_routing_node, true}]" } else { "[]" };
    let set = format!("rpc:multicall(persistent_term, put, [{{rabbit, incoming_message_interceptors}}, {list}]).");
    cluster.nodes[0].eval(&set).await.map(drop)
}

#[test]
fn every_kind_of_message_arrives_as_it_was_sent_in_every_way_of_moving() {
    shared(async |cluster| {
        set_plugin(cluster, "rabbitmq_amqp1_0", true).await?;
        set_interceptors(cluster, true).await?;
        cluster.management().put(&["users", "billing"], json!({"password": "billing", "tags": ""})).await?;
        let mut rounds = Vec::new();
        for (drain, coordinator) in [("browsed", browsing()), ("consumed", consuming())] {
            for way in [SPOOL, QUEUE, EARLY] {
                rounds.push((drain, coordinator.clone(), way, Scene::load(cluster).await?));
            }
        }

        let limit = set_broker_setting(cluster, "max_message_size", &MAX_MESSAGE_BYTES.to_string()).await?;
        for (drain, coordinator, way, scene) in rounds {
            cluster.relaunch(&coordinator, &Launch::new()).await?;
            scene.migrate_and_roll_back(cluster, way).await.with_context(|| format!("{drain}, with {way:?}"))?;
        }
        set_broker_setting(cluster, "max_message_size", &limit).await?;
        set_interceptors(cluster, false).await?;
        set_plugin(cluster, "rabbitmq_amqp1_0", false).await
    });
}
