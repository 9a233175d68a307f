//! What stands in the way of going back.

use anyhow::Context;
use quorate_proto::v1::Severity;
use quorate_tests::{eventually, table, text, without_agents};
use serde_json::json;

use super::{follow, import_companions};
use crate::runner::shared;

#[test]
fn a_rollback_without_the_mirroring_policy_blocks_and_prints_the_policy() {
    shared(async |cluster| {
        let host = cluster.plain_vhost("it's gone").await?;
        let keys = json!({"ha-mode": "all", "ha-sync-mode": "automatic", "dead-letter-exchange": "amq.fanout"});
        host.policy("ha", "^work", "queues", 0, keys).await?;
        let work = host.load("work", 20, 64).await?;
        host.management.put(&["users", "shop"], json!({"password": "shop", "tags": ""})).await?;
        host.admit("shop").await?;
        host.connect_as(0, "shop", "shop").await?.declare("failed", table([("x-queue-type", text("quorum"))])).await?;
        host.connect().await?.bind("failed", "amq.fanout", "", table([])).await?;
        import_companions(cluster, &host, &[]).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.management.delete(&["policies", &host.name, "ha"]).await?;

        cluster.quorate(&["rollback", "--yes"]).await?.exited(3)?.says("had 3 copies, and would get 1")?;
        assert_eq!(host.queue("work").await?["type"], "quorum");
        let blockers = cluster.run_of(&host).await?.blockers;
        let codes: Vec<_> = blockers.iter().map(|finding| (&*finding.code, finding.severity())).collect();
        assert_eq!(codes, [("fewer-copies", Severity::Blocker), ("policy-lost", Severity::Blocker)]);

        follow(cluster, &blockers[0].remedy).await?;
        let rolled_back = cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
        // The management API does not show who declared a queue.
        if !without_agents() {
            rolled_back.says("user shop: declared the quorum queue failed")?;
        }
        eventually("two mirrors", async || {
            let mirrors = host.queue("work").await?["synchronised_slave_nodes"].as_array().map(Vec::len);
            mirrors.filter(|&mirrors| mirrors == 2).context("there are fewer")
        })
        .await?;
        let client = host.connect().await?;
        client.next("work").await?.reject(Default::default()).await?;
        assert_eq!(client.next("failed").await?.data, work[0].body);
        host.expect("work", "classic", &work[1..]).await
    });
}

#[test]
fn a_finding_that_blocks_a_rollback_can_be_accepted_as_its_remedy_says() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let work = host.load("work", 20, 64).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.management.put(&["queues", &host.name, "replies"], json!({"auto_delete": true})).await?;
        let client = host.connect().await?;
        let _consumer =
            client.channel.basic_consume("replies".into(), "".into(), Default::default(), table([])).await?;
        client.publish("", &quorate_tests::backlog("replies", 3, 64)).await?;

        cluster.quorate(&["rollback", "--yes"]).await?.exited(3)?.says("--accept auto-delete")?;
        cluster.quorate(&["rollback", "--yes", "--accept", "no-such-code"]).await?.exited(2)?;
        cluster.quorate(&["rollback", "--yes", "--accept", "auto-delete"]).await?.exited(0)?;
        host.expect("work", "classic", &work).await
    });
}
