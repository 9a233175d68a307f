//! Checking the broker's own exports.

use std::fs;

use quorate_tests::{table, text};
use serde_json::json;

use super::{number, only_plan, plan};
use crate::runner::shared;

#[test]
fn every_kind_of_export_gives_the_findings_of_the_live_check() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.policy("ha", "^work", "all", 2, json!({"ha-mode": "all", "dead-letter-exchange": "amq.direct"})).await?;
        host.declare("work", table([("x-max-priority", number(5))])).await?;
        host.declare("timed", table([("x-message-ttl", number(60000))])).await?;
        host.declare("done", table([("x-queue-type", text("quorum"))])).await?;
        let cap = json!({"pattern": "^timed", "apply-to": "classic_queues", "definition": {"max-length": 500}});
        host.management.put(&["operator-policies", &host.name, "cap"], cap).await?;
        let live = plan(cluster, &host, &[]).await?;
        assert!(!live.ready);

        let files = ["by-ctl", "cluster", "host"].map(|name| cluster.directory().join(name).display().to_string());
        cluster.nodes[0].ctl(&["export_definitions", &files[0]]).await?;
        let export = host.management.get(&["definitions"]).await?;
        fs::write(&files[1], export.to_string())?;
        fs::write(&files[2], host.management.get(&["definitions", &host.name]).await?.to_string())?;
        for file in &files {
            let outcome = cluster.check(&host, &["--definitions", file, "--json"]).await?.exited(3)?;
            let offline = only_plan(&outcome)?;
            assert_eq!(offline.findings, live.findings, "{file}");
            assert_eq!(offline.companion_policies, live.companion_policies, "{file}");
            assert_eq!(offline.before_upgrade, live.before_upgrade, "{file}");
            assert!(!outcome.stdout.contains(export["users"][0]["password_hash"].as_str().unwrap_or_default()));
        }
        Ok(())
    });
}
