//! Shovels and federation links that read a host's queues.

use anyhow::{Result, ensure};
use quorate_tests::{Cluster, Message, PASSWORD, USERNAME, Vhost, backlog, eventually, table};
use serde_json::{Value, json};

use super::{blocked, names};
use crate::runner::shared;
use crate::support::raw::RawClient;

/// A host with a queue that takes the orders published to `amq.topic`.
async fn with_orders(cluster: &mut Cluster, queue: &str) -> Result<Vhost> {
    let host = cluster.vhost().await?;
    host.declare(queue, table([])).await?;
    host.connect().await?.bind(queue, "amq.topic", "order.*", table([])).await?;
    Ok(host)
}

async fn shut(host: &Vhost) -> Result<()> {
    host.management.put(&["vhost-limits", &host.name, "max-connections"], json!({"value": 0})).await
}

/// Lets links in again, and fails unless they bring exactly these orders.
async fn arrive(host: &Vhost, orders: &[Message]) -> Result<()> {
    host.management.delete(&["vhost-limits", &host.name, "max-connections"]).await?;
    let client = host.connect().await?;
    eventually("the orders", async || {
        ensure!(client.depth("inbox").await? as usize >= orders.len(), "some are missing");
        Ok(())
    })
    .await?;
    let found = client.take_all("inbox").await?;
    ensure!(found.iter().map(|order| &order.body).eq(orders.iter().map(|order| &order.body)), "found {found:?}");
    Ok(())
}

async fn set(host: &Vhost, component: &str, name: &str, value: &Value) -> Result<()> {
    host.management.put(&["parameters", component, &host.name, name], json!({"value": value})).await
}

#[test]
fn a_shovel_that_goes_by_each_messages_exchange_blocks_until_it_names_one() {
    shared(async |cluster| {
        let (host, far) = (with_orders(cluster, "outbox").await?, with_orders(cluster, "inbox").await?);
        shut(&far).await?;
        let orders = backlog("order.new", 20, 64);
        host.publish("amq.topic", &orders).await?;
        let mut shovel = json!({"src-uri": format!("amqp:///{}", host.name), "src-queue": "outbox",
                                "dest-uri": format!("amqp:///{}", far.name), "reconnect-delay": 1});
        set(&host, "shovel", "relay", &shovel).await?;
        assert_eq!(blocked(cluster, &host, &[], "shovel-exchange").await?.samples[0].measured, "read by shovel relay");

        shovel["src-uri"] =
            json!(format!("amqp://{USERNAME}:{PASSWORD}@127.0.0.1:{}/{}", host.ports[1].amqp, host.name));
        set(&host, "shovel", "relay", &shovel).await?;
        blocked(cluster, &host, &[], "possible-shovel").await?;

        shovel["dest-exchange"] = json!("amq.topic");
        set(&host, "shovel", "relay", &shovel).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.queue("outbox").await?["type"], "quorum");
        arrive(&far, &orders).await?;
        host.management.delete(&["parameters", "shovel", &host.name, "relay"]).await
    });
}

#[test]
fn shovels_from_a_nodes_configuration_and_from_another_broker_block_too() {
    shared(async |cluster| {
        let host = with_orders(cluster, "outbox").await?;
        let orders = backlog("order.new", 20, 64);
        host.publish("amq.topic", &orders).await?;
        let uri = format!("amqp:///{}", host.name);
        let configured = format!(
            r#"application:set_env(rabbitmq_shovel, shovels, [
                 {{current, [{{source, [{{uris, ["{uri}"]}}, {{queue, <<"outbox">>}}]}},
                             {{destination, [{{uris, ["amqp://"]}}]}}]}},
                 {{older, [{{sources, [{{broker, "{uri}"}}]}}, {{destinations, [{{broker, "amqp://"}}]}},
                           {{queue, <<"outbox">>}}, {{publish_fields, [{{exchange, <<"amq.topic">>}}]}},
                           {{reconnect_delay, 0}}]}}])."#
        );
        cluster.nodes[2].eval(&configured).await?;
        assert_eq!(
            blocked(cluster, &host, &[], "shovel-exchange").await?.samples[0].measured,
            "read by shovel current"
        );
        let fragile = blocked(cluster, &host, &[], "fragile-link").await?.samples;
        let fragile: Vec<_> = fragile.iter().map(|link| (&*link.name, &*link.measured)).collect();
        assert_eq!(fragile, [("current", "ack-mode no-ack"), ("older", "reconnect-delay 0")]);
        cluster.nodes[2].eval("application:unset_env(rabbitmq_shovel, shovels).").await?;
        host.expect("outbox", "classic", &orders).await?;

        let mut remote = RawClient::connect_named(&host, 1, "Shovel pull").await?.with_channel().await?;
        remote.stall_on("outbox").await?;
        let finding = blocked(cluster, &host, &[], "possible-shovel").await?;
        assert_eq!(finding.samples[0].measured, "read by remote shovel pull");
        Ok(())
    });
}

#[test]
fn a_federation_buffer_moves_with_its_backlog_unless_the_link_does_not_confirm() {
    shared(async |cluster| {
        let (host, far) = (cluster.vhost().await?, with_orders(cluster, "inbox").await?);
        let mut upstream = json!({"uri": format!("amqp:///{}", host.name), "reconnect-delay": 1, "ack-mode": "no-ack"});
        set(&far, "federation-upstream", "origin", &upstream).await?;
        host.load("other", 0, 0).await?;
        assert_eq!(names(&blocked(cluster, &host, &[], "fragile-link").await?), ["origin"]);

        upstream["ack-mode"] = json!("on-confirm");
        set(&far, "federation-upstream", "origin", &upstream).await?;
        far.policy("federate", r"^amq\.topic$", "exchanges", 0, json!({"federation-upstream": "origin"})).await?;
        eventually("the link to bind", async || {
            ensure!(host.topology().await?.iter().any(|line| line.contains("order.*")), "it has not");
            Ok(())
        })
        .await?;
        shut(&far).await?;
        cluster.nodes[0].ctl(&["close_all_connections", "--vhost", &far.name, "maintenance"]).await?;
        let orders = backlog("order.new", 20, 64);
        host.publish("amq.topic", &orders).await?;

        cluster.migrate(&host, &[]).await?.exited(0)?;
        let queues = host.queues().await?;
        assert!(queues.len() == 2 && queues.values().all(|queue| queue["type"] == "quorum"), "{queues:?}");
        arrive(&far, &orders).await?;
        far.management.delete(&["policies", &far.name, "federate"]).await
    });
}
