//! Clients of other protocols, and what the broker keeps for them.

use anyhow::ensure;
use quorate_proto::v1::Severity;
use quorate_tests::{Message, backlog, eventually, table, without_agents};

use super::{blocked, finding, plan, set_plugin};
use crate::runner::shared;
use crate::support::mqtt::Device;
use crate::support::needs_agents;
use crate::support::protocols::Session;

#[test]
fn stored_mqtt_sessions_of_either_version_and_qos_move_and_resume() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let newest = Device::newest_version(&host).await?;
        let sessions = [("a", 4, 0), ("b", 4, 1), ("c", newest, 0), ("d", newest, 1)];
        for (id, version, qos) in sessions {
            let mut device = Device::connect(&host, version, id).await?;
            device.subscribe("sensors/#", qos, 1).await?;
            device.disconnect().await?;
        }
        let readings = ["one", "two", "three"].map(|reading| Message::new("sensors.door", reading));
        host.publish("amq.topic", &readings[..2]).await?;

        if without_agents() {
            needs_agents(cluster, &host, &[], "mqtt-session").await?;
            cluster.migrate(&host, &["--skip-unsuitable"]).await?.exited(0)?;
        } else {
            cluster.migrate(&host, &[]).await?.exited(0)?.says("session-expiry")?;
        }
        host.publish("amq.topic", &readings[2..]).await?;
        for (id, version, qos) in sessions {
            let kind = if without_agents() { "classic" } else { "quorum" };
            assert_eq!(host.queue(&format!("mqtt-subscription-{id}qos{qos}")).await?["type"], kind);
            let mut device = Device::connect(&host, version, id).await?;
            for reading in &readings {
                let packet = if qos == 0 { device.take_without_acknowledging().await? } else { device.take().await? };
                assert!(packet[2..].starts_with(b"sensors/door") && packet.ends_with(&reading.body), "{packet:?}");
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
        eventually("the devices to show", async || {
            let plan = plan(cluster, &host, &[]).await?;
            assert!(!format!("{plan:?}").contains("farewell"));
            // The management API does not show which of them has a will.
            let (count, expected) =
                (finding(&plan, "mqtt-will", Severity::Warning)?.count, 3 + u32::from(without_agents()));
            ensure!(count == expected, "{count} do");
            Ok(())
        })
        .await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.take_all("wills").await?.len(), 3);
        Ok(())
    });
}

#[test]
fn a_stomp_client_sees_the_same_destination() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.declare("news", table([])).await?;
        host.connect().await?.bind("news", "amq.topic", "#", table([])).await?;
        host.publish("amq.topic", &backlog("sport", 1, 8)).await?;
        let subscribe = async || {
            let mut client = Session::stomp(&host, 1).await?;
            client.stomp_subscribe("news").await?;
            anyhow::Ok((client.stomp_header("destination").await?, client))
        };
        let (before, _client) = subscribe().await?;
        assert_eq!(before, "/topic/sport");
        if without_agents() {
            blocked(cluster, &host, &[], "stomp-destination").await?;
            return needs_agents(cluster, &host, &[], "stomp-destination").await;
        }
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(subscribe().await?.0, before);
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
