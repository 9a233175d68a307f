//! Clients of other protocols, and what the broker keeps for them.

use std::fs;

use anyhow::{Result, ensure};
use quorate_proto::v1::Severity;
use quorate_tests::{Message, Vhost, backlog, eventually, table};

use super::{blocked, finding, names, only_plan, plan, set_plugin};
use crate::runner::shared;
use crate::support::protocols::Session;

async fn is_deserted(host: &Vhost) -> Result<()> {
    eventually("the clients to go", async || {
        let connections = host.management.list(&["connections"]).await?;
        ensure!(connections.iter().all(|open| open["vhost"] != *host.name), "some are there");
        Ok(())
    })
    .await
}

#[test]
fn a_stored_mqtt_5_session_stays_classic_an_older_one_moves_and_both_resume() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        // RabbitMQ 3.12 does not speak MQTT 5.
        let has_five = cluster.management().get(&["overview"]).await?["rabbitmq_version"].to_string().contains("3.13.");
        let sessions = &[(4, "old", "quorum"), (5, "new", "classic")][..1 + usize::from(has_five)];
        for (version, id, _) in sessions {
            Session::mqtt_session(&host, *version, id, Some("sensors/#")).await?;
        }
        is_deserted(&host).await?;
        let readings = ["one", "two", "three"];
        host.publish("amq.topic", &readings.map(|reading| Message::new("sensors.door", reading))).await?;

        let mut options = vec!["--accept", "queue-expiry,unused-expiry"];
        if has_five {
            assert_eq!(names(&blocked(cluster, &host, &options, "mqtt-session").await?), ["mqtt-subscription-newqos1"]);
            let file = cluster.directory().join("sessions.json");
            let export = r#"{"queues": [{"name": "mqtt-subscription-newqos1", "durable": true}],
                "policies": [{"name": "ha", "pattern": "", "definition": {"ha-mode": "all"}}],
                "bindings": [{"source": "amq.topic", "destination": "mqtt-subscription-newqos1", "routing_key": "a",
                              "destination_type": "queue", "arguments": {"x-binding-key": "a"}}]}"#;
            fs::write(&file, export)?;
            let offline = cluster.check(&host, &["--json", "--definitions", &file.display().to_string()]).await?;
            finding(&only_plan(&offline)?, "mqtt-session", Severity::Blocker)?;
            options.push("--skip-unsuitable");
        }
        cluster.migrate(&host, &options).await?.exited(0)?;
        for (version, id, kind) in sessions {
            assert_eq!(host.queue(&format!("mqtt-subscription-{id}qos1")).await?["type"], *kind);
            let mut session = Session::mqtt_session(&host, *version, id, None).await?;
            for reading in readings {
                let packet = session.mqtt_packet().await?;
                assert!(packet[2..].starts_with(b"sensors/door") && packet.ends_with(reading.as_bytes()), "{packet:?}");
            }
        }
        Ok(())
    });
}

#[test]
fn the_plan_counts_the_wills_that_the_run_publishes() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("wills", 0, 0).await?;
        host.connect().await?.bind("wills", "amq.topic", "gone.*", table([])).await?;
        let mut devices = vec![Session::mqtt(&host, 0, None).await?];
        for node in 0..3 {
            devices.push(Session::mqtt(&host, node, Some(("gone/sensor", "farewell"))).await?);
        }
        let plan = plan(cluster, &host, &[]).await?;
        assert_eq!(finding(&plan, "mqtt-will", Severity::Warning)?.count, 3);
        assert!(!format!("{plan:?}").contains("farewell"));
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.take_all("wills").await?.len(), 3);
        Ok(())
    });
}

#[test]
fn a_stomp_client_that_would_see_another_destination_blocks() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("news", table([])).await?;
        host.connect().await?.bind("news", "amq.topic", "#", table([])).await?;
        host.publish("amq.topic", &backlog("sport", 1, 8)).await?;
        let subscribe = async || {
            let mut client = Session::stomp(&host, 1).await?;
            client.stomp_subscribe("news").await?;
            anyhow::Ok((client.stomp_destination().await?, client))
        };
        let (before, _client) = subscribe().await?;
        assert_eq!(before, "/topic/sport");
        blocked(cluster, &host, &[], "stomp-destination").await?;
        cluster.migrate(&host, &["--accept", "stomp-destination"]).await?.exited(0)?;
        assert_ne!(subscribe().await?.0, before);
        Ok(())
    });
}

#[test]
fn a_stream_client_that_keeps_reconnecting_is_named_and_does_the_run_no_harm() {
    shared(async |cluster| {
        let port = cluster.free_port()?;
        let listen = format!(
            r#"[begin
                  rpc:call(N, application, load, [rabbitmq_stream]),
                  Listeners = [{{"127.0.0.1", {port}}} || N =:= node()],
                  ok = rpc:call(N, application, set_env, [rabbitmq_stream, tcp_listeners, Listeners])
                end || N <- [node() | nodes()]]."#
        );
        cluster.nodes[0].eval(&listen).await?;
        set_plugin(cluster, "rabbitmq_stream", true).await?;
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 100, 64).await?;
        let first = Session::stream(&host, port).await?;
        eventually("the client", async || {
            finding(&plan(cluster, &host, &[]).await?, "stream-client", Severity::Warning)
        })
        .await?;
        let reconnect = async {
            let mut client = first;
            loop {
                client.closed().await.ok();
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                client = eventually("a connection", async || Session::stream(&host, port).await).await?;
            }
        };
        tokio::select! {
            outcome = cluster.migrate(&host, &[]) => drop(outcome?.exited(0)?),
            failure = reconnect => return failure,
        }
        host.expect("orders", "quorum", &orders).await?;
        set_plugin(cluster, "rabbitmq_stream", false).await
    });
}
