//! Each system check, failing on its real condition.

use anyhow::{Result, ensure};
use quorate_proto::v1::{CheckStatus, Severity};
use quorate_tests::{Cluster, Launch, PASSWORD, Shape, USERNAME, Vhost, eventually, table};
use serde_json::json;

use super::{blocked, failed, finding, finish_stalled, names, plan, start_stalled};
use crate::runner::{disposable, shared};

async fn loaded(cluster: &mut Cluster) -> Result<Vhost> {
    let host = cluster.vhost().await?;
    host.load("orders", 10, 100).await?;
    host.synchronised().await?;
    Ok(host)
}

/// Waits until the check fails because of this node.
async fn fails_on(cluster: &Cluster, host: &Vhost, node: usize, check: &str, code: &str) -> Result<()> {
    eventually(code, async || {
        let finding = failed(&plan(cluster, host, &["--skip-unsuitable"]).await?, check, code)?;
        ensure!(names(&finding).contains(&cluster.nodes[node].name.as_str()), "{finding:?}");
        Ok(())
    })
    .await
}

#[test]
fn with_agents_a_healthy_cluster_passes_every_check() {
    shared(async |cluster| {
        let host = loaded(cluster).await?;
        let plan = plan(cluster, &host, &[]).await?;
        assert!(plan.checks.iter().all(|check| check.status() == CheckStatus::Passed), "{:#?}", plan.checks);
        assert_eq!(plan.totals.map(|totals| (totals.messages, totals.bytes)), Some((Some(10), Some(1000))));
        assert_eq!(plan.disks.len(), 3);
        blocked(cluster, &host, &["--queue", "odrers"], "queue-not-found").await?;
        failed(
            &super::plan(cluster, &host, &["--snapshot", "command"]).await?,
            "snapshot_not_in_progress",
            "snapshot-not-configured",
        )?;
        Ok(())
    });
}

#[test]
fn one_node_without_relaxed_checks_blocks() {
    shared(async |cluster| {
        let host = loaded(cluster).await?;
        let set = |on| format!("application:set_env(rabbit, quorum_relaxed_checks_on_redeclaration, {on}).");
        cluster.nodes[2].eval(&set(false)).await?;
        fails_on(cluster, &host, 2, "relaxed_checks_setting", "relaxed-checks-off").await?;
        cluster.nodes[2].eval(&set(true)).await.map(drop)
    });
}

#[test]
fn high_memory_use_and_a_memory_alarm_block() {
    shared(async |cluster| {
        let host = loaded(cluster).await?;
        let set = |watermark| format!("vm_memory_monitor:set_vm_memory_high_watermark({watermark}).");
        cluster.nodes[1]
            .eval(&set("{absolute, element(1, vm_memory_monitor:get_memory_use(bytes)) * 3 div 2}"))
            .await?;
        fails_on(cluster, &host, 1, "memory_usage", "memory-high").await?;
        cluster.nodes[1].eval(&set("{absolute, 1}")).await?;
        fails_on(cluster, &host, 1, "active_alarms", "alarm").await?;
        cluster.nodes[1].eval(&set("0.4")).await.map(drop)
    });
}

#[test]
fn too_little_disk_above_the_limit_and_a_disk_alarm_block() {
    shared(async |cluster| {
        let host = loaded(cluster).await?;
        let set = |limit| format!("rabbit_disk_monitor:set_disk_free_limit({limit}).");
        cluster.nodes[1].eval(&set("rabbit_disk_monitor:get_disk_free() - 200000000")).await?;
        fails_on(cluster, &host, 1, "disk_space", "disk-space").await?;
        cluster.nodes[1].eval(&set("rabbit_disk_monitor:get_disk_free() * 2")).await?;
        fails_on(cluster, &host, 1, "active_alarms", "alarm").await?;
        cluster.nodes[1].eval(&set("50000000")).await.map(drop)
    });
}

#[test]
fn leaders_crowded_on_one_node_block_only_under_a_limit() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let client = host.connect_to(1).await?;
        for number in 0..10 {
            client.declare(&format!("queue-{number}"), table([])).await?;
        }
        finding(&plan(cluster, &host, &[]).await?, "leader-imbalance", Severity::Warning)?;
        cluster.relaunch(&Launch::new().flag("--max-leader-skew", 1.6), &Launch::new()).await?;
        fails_on(cluster, &host, 1, "leader_balance", "leader-imbalance").await
    });
}

#[test]
fn the_queues_that_an_earlier_run_left_on_one_node_migrate() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let mut queues = Vec::new();
        for name in (0..42).map(|number| format!("queue-{number}")) {
            queues.push((host.load(&name, 2, 16).await?, name));
        }
        // They were declared on each node in turn.
        let on_two_nodes = queues.iter().enumerate().filter(|(number, _)| number % 3 != 2).take(24);
        let first: Vec<_> = on_two_nodes.flat_map(|(_, (_, name))| ["--queue", name]).collect();
        cluster.migrate(&host, &first).await?.exited(0)?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        for (messages, name) in &queues {
            host.expect(name, "quorum", messages).await?;
        }
        Ok(())
    });
}

#[test]
fn with_agents_a_missing_agent_blocks() {
    shared(async |cluster| {
        let host = loaded(cluster).await?;
        cluster.agents[0].kill();
        fails_on(cluster, &host, 0, "agents_ready", "agent-not-ready").await
    });
}

#[test]
fn with_agents_an_unfinished_run_on_another_host_blocks() {
    shared(async |cluster| {
        let (busy, host) = (loaded(cluster).await?, loaded(cluster).await?);
        start_stalled(cluster, &busy).await?;
        failed(&plan(cluster, &host, &[]).await?, "no_active_run", "run-active")?;
        finish_stalled(cluster).await
    });
}

#[test]
fn with_agents_missing_permissions_block() {
    shared(async |cluster| {
        let host = loaded(cluster).await?;
        host.connect().await?.bind("orders", "amq.topic", "order.new", table([])).await?;
        let topics = ["topic-permissions", &host.name, USERNAME];
        host.management.put(&topics, json!({"exchange": "amq.topic", "write": ".*", "read": "^mail"})).await?;
        failed(&plan(cluster, &host, &[]).await?, "login_permissions", "topic-permissions")?;
        host.management.delete(&topics).await?;

        let narrow = json!({"configure": "^quorate", "write": ".*", "read": ".*"});
        host.management.put(&["permissions", &host.name, USERNAME], narrow).await?;
        let finding = blocked(cluster, &host, &[], "permissions").await?;
        assert_eq!(finding.samples[0].measured, "no configure permission on orders");

        let enough =
            json!({"configure": "^orders$", "write": r"^(orders|amq\.default)$", "read": r"^(orders|amq\.topic)$"});
        host.management.put(&["permissions", &host.name, USERNAME], enough).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        assert_eq!(host.queue("orders").await?["type"], "quorum");
        Ok(())
    });
}

#[test]
fn with_agents_a_login_that_is_no_administrator_blocks() {
    shared(async |cluster| {
        let host = loaded(cluster).await?;
        host.management.put(&["users", "watcher"], json!({"password": PASSWORD, "tags": "monitoring"})).await?;
        host.admit("watcher").await?;
        let login = Launch::new().env("QUORATE_USERNAME", "watcher");
        cluster.relaunch(&login, &login).await?;
        let plan = plan(cluster, &host, &[]).await?;
        assert_eq!(names(&failed(&plan, "login_permissions", "not-administrator")?), ["watcher"]);
        Ok(())
    });
}

#[test]
fn maintenance_a_stopped_node_and_a_partition_block() {
    disposable(Shape::default(), async |cluster| {
        let host = loaded(cluster).await?;
        let third = &cluster.nodes[2];
        third.eval("rabbit_maintenance:drain().").await?;
        fails_on(cluster, &host, 2, "cluster_health", "maintenance").await?;
        third.eval("rabbit_maintenance:revive().").await?;

        // Mnesia finds itself inconsistent once a node that it gave up on is back.
        third.eval("[erlang:disconnect_node(Node) || Node <- nodes()], timer:sleep(1000).").await?;
        fails_on(cluster, &host, 0, "cluster_health", "partition").await?;

        cluster.nodes[2].process.kill();
        fails_on(cluster, &host, 2, "cluster_health", "node-down").await
    });
}

#[test]
fn with_agents_boot_definitions_and_khepri_block() {
    disposable(Shape { nodes: 1, ..Shape::default() }, async |cluster| {
        let host = loaded(cluster).await?;
        let node = &cluster.nodes[0];
        node.eval(r#"application:set_env(rabbit, load_definitions, "/etc/rabbitmq/definitions.json")."#).await?;
        let import = failed(&plan(cluster, &host, &[]).await?, "boot_definitions", "boot-definitions")?;
        assert_eq!(import.samples[0].measured, "/etc/rabbitmq/definitions.json");
        assert!(plan(cluster, &host, &["--accept", "boot-definitions"]).await?.ready);

        host.management.delete(&["policies", &host.name, "mirror"]).await?;
        // RabbitMQ 3.12 has no such flag, so there the check has to pass.
        let has_khepri = node.eval("rabbit_feature_flags:is_supported(khepri_db).").await? == "true";
        node.eval("rabbit_feature_flags:enable(khepri_db).").await?;
        let plan = plan(cluster, &host, &[]).await?;
        assert_eq!(failed(&plan, "khepri_disabled", "khepri-enabled").is_ok(), has_khepri, "{:#?}", plan.findings);
        assert_eq!(plan.ready, !has_khepri);
        Ok(())
    });
}
