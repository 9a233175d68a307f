//! What binding a queue again, or rebuilding it, would change.

use anyhow::ensure;
use quorate_proto::v1::Severity;
use quorate_tests::{Message, backlog, eventually, table};

use super::{blocked, finding, names, plan, set_plugin};
use crate::runner::shared;
use crate::support::traffic::dead_letters_to;

#[test]
fn a_queue_on_a_recent_history_exchange_does_not_get_its_history_twice() {
    shared(async |cluster| {
        set_plugin(cluster, "rabbitmq_recent_history_exchange", true).await?;
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 5, 64).await?;
        host.declare("chat", table([])).await?;
        let client = host.connect().await?;
        client.exchange("room", "x-recent-history").await?;
        client.bind("chat", "room", "", table([])).await?;
        let lines = backlog("chat", 5, 64);
        client.publish("room", &lines).await?;

        assert_eq!(names(&blocked(cluster, &host, &[], "history-exchange").await?), ["chat"]);
        cluster.migrate(&host, &["--skip-unsuitable"]).await?.exited(0)?;
        host.expect("chat", "classic", &lines).await?;
        host.expect("orders", "quorum", &orders).await?;
        host.delete().await?;
        set_plugin(cluster, "rabbitmq_recent_history_exchange", false).await
    });
}

#[test]
fn the_plan_counts_and_lists_the_feeders_that_it_rebuilds() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.mirror("^work$").await?;
        host.load("work", 10, 100).await?;
        host.declare("retry", dead_letters_to("work")).await?;
        let alone = plan(cluster, &host, &[]).await?.estimated_outage.map(|outage| (outage.seconds, outage.nanos));
        let later = |message: Message| message.with(|old| old.with_expiration("3600000".into()));
        let retries: Vec<_> = backlog("retry", 2000, 100).into_iter().map(later).collect();
        host.publish("", &retries).await?;

        // Without agents, bytes come from the statistics.
        let sized = async || {
            let plan = plan(cluster, &host, &[]).await?;
            ensure!(plan.totals.is_some_and(|totals| totals.bytes.is_some()), "they are unknown");
            Ok(plan)
        };
        let plan = eventually("the queues' sizes", sized).await?;
        let totals = plan.totals.unwrap_or_default();
        assert_eq!(
            (totals.messages, totals.bytes, totals.migrating, totals.rebuilt),
            (Some(2010), Some(201_000), 1, 1)
        );
        assert!(plan.estimated_outage.map(|outage| (outage.seconds, outage.nanos)) > alone);
        assert_eq!(finding(&plan, "rebuilt", Severity::Warning)?.samples[0].measured, "2000 messages");
        cluster.check(&host, &[]).await?.says("1 queue and rebuild 1 queue with 2,010 messages")?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("retry", "classic", &retries).await
    });
}
