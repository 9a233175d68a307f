//! What a run says of itself is what was done and measured.

use anyhow::Result;
use lapin::types::AMQPValue;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Backlogs, Cluster, Launch, backlog, table};
use serde_json::{Value, json};

use crate::runner::shared;
use crate::support::faults::{MANY, agent_at, begin, ends, load, meanwhile, slow_at, start};

/// A queue's comparisons in `quorate status --json`, each as its subject and its two sides.
fn sides(status: &Value, queue: &str) -> Value {
    let queue = status["queues"].as_array().into_iter().flatten().find(|found| found["name"] == queue);
    let comparisons = queue.and_then(|queue| queue["comparisons"].as_array()).into_iter().flatten();
    let entry =
        |it: &Value| (it["subject"].as_str().unwrap_or_default().to_owned(), json!([it["expected"], it["found"]]));
    Value::Object(comparisons.map(entry).collect())
}

async fn status(cluster: &Cluster) -> Result<Value> {
    cluster.quorate(&["status", "--json"]).await?.exited(0)?.json()
}

#[test]
fn each_comparison_has_both_sides_and_a_rollback_keeps_the_migrations_figures() {
    shared(async |cluster| {
        let backlogs = load(cluster, &[(12, 64), (0, 0)]).await?;
        cluster.migrate(&backlogs.host, &[]).await?.exited(0)?;
        let migrated = status(cluster).await?;
        let expected = json!({
            "type": ["quorum", "quorum"], "message counts": ["12", "12"], "bindings": ["2", "2"],
            "arguments": ["none", "none"], "policies": ["none", "none"], "replicas": ["3", "3"],
        });
        assert_eq!(sides(&migrated, "queue-0"), expected);
        assert_eq!(sides(&migrated, "queue-1")["message counts"], json!(["0", "0"]));

        backlogs.host.publish("", &backlog("queue-0", 5, 64)).await?;
        cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?.says("12 of 12 moved")?.says("17 of 17 moved")?;
        let undone = status(cluster).await?;
        assert_eq!(undone["verified"], json!(["arguments", "bindings", "message counts", "policies", "type"]));
        for figure in ["counts", "outage", "completed_at", "verified"] {
            assert_eq!(undone["migration"][figure], migrated[figure], "{figure}");
        }
        Ok(())
    });
}

#[test]
fn a_backlog_that_follows_the_reopening_is_not_said_to_have_been_counted() {
    shared(async |cluster| {
        let backlogs = load(cluster, &[(12, 64), (0, 0)]).await?;
        cluster
            .migrate(&backlogs.host, &["--reopen", "early"])
            .await?
            .exited(0)?
            .says("message counts (1 of 2 queues)")?;
        assert!(sides(&status(cluster).await?, "queue-0")["message counts"].is_null());
        Ok(())
    });
}

#[test]
fn a_queue_that_is_found_to_differ_at_the_end_fails_the_run() {
    shared(async |cluster| {
        let coordinator = Launch::new().failpoint("coordinator.release.after", "1*sleep(1000)");
        let backlogs = begin(cluster, &coordinator, &Launch::new(), &[(12, 64)], &[]).await?;
        let policy = backlogs.host.policy("limit", ".*", "quorum_queues", 1, json!({"max-length": 99}));
        meanwhile(&cluster.coordinator, "coordinator.release.after", policy).await?;
        let (run, _) = ends(cluster, &backlogs.host, RunStatus::Failed).await?;
        assert!(run.error.contains("max-length=99") && run.next_command.is_empty(), "{run:?}");
        backlogs.expect("quorum").await
    });
}

#[test]
fn warnings_are_printed_without_being_asked_and_kept_with_the_run() {
    shared(async |cluster| {
        let backlogs = load(cluster, &[(3, 64)]).await?;
        let host = &backlogs.host;
        host.management.put(&["queues", &host.name, "scratch"], json!({"durable": false})).await?;
        cluster.migrate(host, &[]).await?.exited(0)?.says("cannot-be-quorum")?.says("scratch")?;
        cluster.coordinator.kill();
        cluster.restore().await?;
        cluster.quorate(&["status"]).await?.says("cannot-be-quorum").map(drop)
    });
}

/// Interrupts a run of [`MANY`] queues, beside one that is unsuitable.
async fn interrupted(cluster: &mut Cluster) -> Result<Backlogs> {
    cluster.relaunch(&Launch::new(), &slow_at(Launch::new(), "agent.swap.deleted", 1500)).await?;
    let backlogs = load(cluster, &MANY).await?;
    backlogs.host.declare("lapsing", table([("x-message-ttl", AMQPValue::LongInt(3_600_000))])).await?;
    backlogs.host.publish("", &backlog("lapsing", 7, 64)).await?;
    start(cluster, &backlogs.host, &["--skip-unsuitable"]).await?;
    agent_at(cluster, "agent.swap.deleted", 1).await?;
    cluster.quorate(&["interrupt", "--wait"]).await?.exited(4)?;
    Ok(backlogs)
}

#[test]
fn with_agents_an_interrupted_run_keeps_the_plans_totals_and_a_refused_resume_says_how_far_it_got() {
    shared(async |cluster| {
        let backlogs = interrupted(cluster).await?;
        let moved = backlogs.count("quorum").await?;
        cluster.quorate(&["status"]).await?.says(&format!("{} of 180 moved", 3 * moved))?;
        let status = status(cluster).await?;
        for queue in status["queues"].as_array().into_iter().flatten() {
            assert_eq!(queue["messages"], if queue["name"] == "lapsing" { "7" } else { "3" }, "{queue}");
        }

        cluster.nodes[1].ctl(&["set_disk_free_limit", "1000000GB"]).await?;
        let refused = cluster.quorate(&["resume"]).await;
        cluster.nodes[1].ctl(&["set_disk_free_limit", "50MB"]).await?;
        refused?.exited(3)?.says(&format!("has made {moved} quorum queues"))?.says("The virtual host is open").map(drop)
    });
}

#[test]
fn rolling_back_a_run_that_moved_nothing_names_the_one_that_did() {
    shared(async |cluster| {
        let backlogs = load(cluster, &[(3, 64)]).await?;
        cluster.migrate(&backlogs.host, &[]).await?.exited(0)?;
        let first = cluster.run_of(&backlogs.host).await?.id;
        cluster.migrate(&backlogs.host, &[]).await?.exited(0)?;

        let remedy = format!("quorate rollback {first}");
        cluster.quorate(&["rollback", "--yes"]).await?.exited(3)?.says("nothing to undo")?.says(&remedy)?;
        cluster.quorate(&["rollback", &first, "--yes"]).await?.exited(0)?;
        backlogs.expect("classic").await
    });
}
