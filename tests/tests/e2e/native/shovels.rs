//! A shovel with no destination of its own sends each message to the exchange that it came through.

use quorate_tests::{backlog, without_agents};
use serde_json::json;

use crate::runner::shared;
use crate::support::links::{arrive, set, shut, with_orders};
use crate::support::needs_agents;

#[test]
fn a_backlog_that_waits_for_a_shovel_still_reaches_its_exchange() {
    shared(async |cluster| {
        let (host, far) = (with_orders(cluster, "outbox").await?, with_orders(cluster, "inbox").await?);
        shut(&far).await?;
        let orders = backlog("order.new", 20, 64);
        host.publish("amq.topic", &orders).await?;
        let shovel = json!({"src-uri": format!("amqp:///{}", host.name), "src-queue": "outbox",
                            "dest-uri": format!("amqp:///{}", far.name), "reconnect-delay": 1});
        set(&host, "shovel", "relay", &shovel).await?;

        if without_agents() {
            needs_agents(cluster, &host, &[], "shovel-exchange").await?;
        } else {
            cluster.migrate(&host, &[]).await?.exited(0)?;
            assert_eq!(host.queue("outbox").await?["type"], "quorum");
        }
        arrive(&far, &orders).await?;
        host.management.delete(&["parameters", "shovel", &host.name, "relay"]).await
    });
}
