//! Shovels and federation links that read a host's queues.

use anyhow::ensure;
use quorate_tests::{backlog, eventually};
use serde_json::json;

use super::{blocked, names};
use crate::runner::shared;
use crate::support::links::{arrive, set, shut, with_orders};

#[test]
fn with_agents_fragile_shovels_in_a_nodes_configuration_block() {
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
        let fragile = blocked(cluster, &host, &[], "fragile-link").await?.samples;
        let fragile: Vec<_> = fragile.iter().map(|link| (&*link.name, &*link.measured)).collect();
        assert_eq!(fragile, [("current", "ack-mode no-ack"), ("older", "reconnect-delay 0")]);
        cluster.nodes[2].eval("application:unset_env(rabbitmq_shovel, shovels).").await?;
        host.expect("outbox", "classic", &orders).await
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
