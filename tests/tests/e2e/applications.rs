//! Hosts built like real ones, migrated by following what Quorate prints, while their own client libraries run.

use anyhow::{Context, Result};
use quorate_tests::{Cluster, Launch, Message, Vhost, eventually};
use serde_json::json;

use crate::runner::shared;
use crate::support::application::Application;
use crate::support::faults::slow_at;

/// So that the clients try to reconnect, and are refused, several times.
const OUTAGE_MS: u32 = 6000;

async fn lengthen_the_outage(cluster: &mut Cluster) -> Result<()> {
    cluster.relaunch(&slow_at(Launch::new(), "coordinator.planned", OUTAGE_MS), &Launch::new()).await
}

async fn quorum_queues(host: &Vhost) -> Result<Vec<String>> {
    Ok(host.queues().await?.into_iter().filter(|(_, queue)| queue["type"] == "quorum").map(|(name, _)| name).collect())
}

#[test]
#[ignore = "slow"]
fn celery_workers_give_up_global_qos_first_and_then_work_through_the_run() {
    shared(async |cluster| {
        lengthen_the_outage(cluster).await?;
        let host = cluster.vhost().await?;
        let mut old_worker = Application::start(cluster, &host, "celery_tasks", "work")?;
        let sender = Application::start(cluster, &host, "celery_tasks", "send")?;
        old_worker.goes_on("done", 20).await?;
        let remedy = r#"queue_arguments={"x-queue-type": "quorum"}, no_declare=True"#;
        cluster.migrate(&host, &[]).await?.exited(3)?.says("global-qos")?.says(remedy)?;

        old_worker.0.terminate().await?;
        let worker = Application::start(cluster, &host, "celery_tasks", "work-without-global-qos")?;
        worker.goes_on("done", 20).await?;
        assert_eq!(host.queue("celery").await?["type"], "classic");
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.queue("celery").await?["type"], "quorum");
        sender.expect_served_by(&[&old_worker, &worker]).await
    });
}

#[test]
fn jobs_on_a_ladder_of_delay_queues_keep_their_deadlines() {
    shared(async |cluster| {
        lengthen_the_outage(cluster).await?;
        let host = cluster.vhost().await?;
        let worker = Application::start(cluster, &host, "delay_ladder", "work")?;
        worker.0.logged("ready").await?;
        let sender = Application::start(cluster, &host, "delay_ladder", "send")?;
        worker.goes_on("done", 20).await?;
        let topology = host.topology().await?;
        // This level holds a job for 2^20 seconds.
        let (level, ttl) = ("celery_delayed_20", 1000 << 20);
        host.publish("", &[Message::new(level, "in twelve days")]).await?;

        cluster.migrate(&host, &[]).await?.exited(3)?.says("--accept message-ttl")?;
        cluster.migrate(&host, &["--accept", "message-ttl"]).await?.exited(0)?;

        assert_eq!(quorum_queues(&host).await?.len(), 29);
        sender.expect_served_by(&[&worker]).await?;
        assert_eq!(worker.jobs("early"), [0; 0]);
        let waiting = host.connect().await?.next(level).await?;
        let left: u32 = waiting.properties.expiration().as_ref().context("it has no deadline")?.as_str().parse()?;
        assert!((ttl - 600_000..=ttl - OUTAGE_MS).contains(&left), "{left} of {ttl} ms are left");
        host.expect_topology(&topology).await
    });
}

#[test]
#[ignore = "slow"]
fn openstack_services_keep_their_ttl_and_expiry_and_their_transient_queues() {
    shared(async |cluster| {
        lengthen_the_outage(cluster).await?;
        let host = cluster.plain_vhost("openstack").await?;
        let pattern = r"^(?!(amq\.)|(.*_fanout_)|(reply_)).*";
        let keys = json!({"ha-mode": "exactly", "ha-params": 2, "message-ttl": 600_000, "expires": 3_600_000});
        host.policy("ha-all", pattern, "all", 0, keys).await?;
        let worker = Application::start(cluster, &host, "openstack_rpc", "work")?;
        worker.0.logged("ready").await?;
        let sender = Application::start(cluster, &host, "openstack_rpc", "send")?;
        worker.goes_on("done", 20).await?;

        let file = cluster.directory().join("companions.json").display().to_string();
        let blocked = cluster.check(&host, &["--write-policies", &file]).await?.exited(3)?;
        blocked
            .says("policy-change")?
            .says("cannot-be-quorum")?
            .says("--accept message-ttl")?
            .says("--accept queue-expiry")?;
        cluster.nodes[0].ctl(&["import_definitions", &file]).await?;
        // The import goes on after the command has returned.
        let accept = ["--accept", "message-ttl", "--accept", "queue-expiry"];
        eventually("the import", async || cluster.check(&host, &accept).await?.exited(0)).await?;
        let policies = host.management.get(&["policies", &host.name]).await?;
        cluster.migrate(&host, &accept).await?.exited(0)?;

        assert_eq!(quorum_queues(&host).await?, ["compute", "compute.host-1"]);
        assert_eq!(host.management.get(&["policies", &host.name]).await?, policies);
        assert_eq!(host.queue("network").await?["type"], "classic");
        assert_eq!(host.effective_policy("compute").await?, json!({"message-ttl": 600_000, "expires": 3_600_000}));
        assert_eq!(host.management.get(&["policies", &host.name, "quorate-ha-all"]).await?["pattern"], pattern);
        sender.expect_served_by(&[&worker]).await
    });
}
