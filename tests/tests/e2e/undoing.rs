//! Interrupting, resuming and rolling back, and a queue that cannot become a quorum queue.

use std::process::Stdio;

use anyhow::{Context, Result};
use lapin::types::AMQPValue;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Backlogs, Cluster, Launch, Message, backlog, signal, table, text};
use serde_json::json;
use sysinfo::Signal;

use crate::runner::shared;
use crate::support::STAGES;
use crate::support::faults::{
    MANY, ONE_OF_EACH, agent_at, an_agent_crashes, arm_one, begin, completes, crash_at, ends, fails_whole, load,
    slow_at, small_budget, start,
};

fn refusing() -> Launch {
    Launch::new().failpoint("agent.swap.refuse", "return")
}

/// What clients do between two parts of a run: they take a message from each queue, and add one.
async fn use_the_queues(backlogs: &mut Backlogs) -> Result<()> {
    let client = backlogs.host.connect().await?;
    for queue in &mut backlogs.queues {
        let added = Message::new(&queue.queue, "added");
        client.publish("", std::slice::from_ref(&added)).await?;
        queue.messages.push(added);
        let head = client.next(&queue.queue).await?;
        head.ack(Default::default()).await?;
        assert_eq!(Message::from(head), queue.messages.remove(0));
    }
    client.close().await
}

#[test]
fn with_agents_an_interrupt_finishes_the_queues_in_flight_and_a_resume_does_the_rest() {
    shared(async |cluster| {
        let agents = slow_at(Launch::new(), "agent.swap.deleted", 3000);
        let mut backlogs = begin(cluster, &Launch::new(), &agents, &MANY, &[]).await?;
        agent_at(cluster, "agent.swap.deleted", 1).await?;
        cluster.quorate(&["interrupt"]).await?;
        cluster.quorate(&["status", "--wait"]).await?.exited(4)?;
        ends(cluster, &backlogs.host, RunStatus::Interrupted).await?;

        let migrated = backlogs.count("quorum").await?;
        assert!((1..MANY.len()).contains(&migrated), "{migrated} queues were migrated");
        backlogs.expect_topology().await?;
        cluster.spools_removed().await?;
        use_the_queues(&mut backlogs).await?;

        cluster.restore().await?;
        cluster.quorate(&["resume"]).await?.exited(0)?;
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn with_agents_ctrl_c_only_detaches() {
    shared(async |cluster| {
        cluster.relaunch(&Launch::new(), &slow_at(Launch::new(), "agent.refill.chunk", 300)).await?;
        let backlogs = load(cluster, &ONE_OF_EACH).await?;
        let mut migrate = tokio::process::Command::from(cluster.cli().command());
        migrate.args(["migrate", "--vhost", &backlogs.host.name, "--yes"]).stdout(Stdio::null()).stderr(Stdio::piped());
        let migrate = migrate.spawn()?;
        agent_at(cluster, "agent.refill.chunk", 2).await?;
        signal(migrate.id().context("it has ended")?, Signal::Interrupt)?;

        let advice = String::from_utf8(migrate.wait_with_output().await?.stderr)?;
        assert!(advice.contains("quorate interrupt"), "{advice}");
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_refused_quorum_queue_is_rebuilt_as_the_classic_queue() {
    shared(async |cluster| {
        for staging in STAGES {
            let backlogs = begin(cluster, &small_budget(), &refusing(), &ONE_OF_EACH, &["--staging", staging]).await?;
            let run = fails_whole(cluster, &backlogs).await?;
            assert!(!run.error.is_empty(), "{run:?}");
            assert!(backlogs.host.queues().await?.values().all(|queue| queue["policy"] == "mirror"));
        }
        Ok(())
    });
}

/// A run that fails at one queue, after which clients carry on.
async fn fail_one_queue(cluster: &mut Cluster) -> Result<Backlogs> {
    arm_one(cluster, &small_budget(), 1, &Launch::new().failpoint("agent.swap.refuse", "1*return")).await?;
    let mut backlogs = load(cluster, &ONE_OF_EACH).await?;
    start(cluster, &backlogs.host, &[]).await?;
    ends(cluster, &backlogs.host, RunStatus::Failed).await?;
    assert_eq!((backlogs.count("quorum").await?, backlogs.count("classic").await?), (2, 1));

    use_the_queues(&mut backlogs).await?;
    backlogs.host.synchronised().await?;
    cluster.relaunch(&small_budget(), &Launch::new()).await?;
    Ok(backlogs)
}

#[test]
fn when_one_queue_fails_the_others_stay_done_and_a_resume_finishes() {
    shared(async |cluster| {
        let backlogs = fail_one_queue(cluster).await?;
        cluster.quorate(&["resume"]).await?.exited(0)?;
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_failed_run_is_rolled_back() {
    shared(async |cluster| {
        let backlogs = fail_one_queue(cluster).await?;
        cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
        ends(cluster, &backlogs.host, RunStatus::RollbackCompleted).await?;
        backlogs.expect("classic").await
    });
}

#[test]
fn a_completed_run_is_rolled_back_with_its_current_messages() {
    shared(async |cluster| {
        cluster.relaunch(&small_budget(), &Launch::new()).await?;
        for staging in STAGES {
            let mut backlogs = load(cluster, &ONE_OF_EACH).await?;
            let host = &backlogs.host;
            let arguments = [("x-max-priority", AMQPValue::LongInt(3)), ("x-queue-mode", text("lazy"))];
            host.declare("jobs", table(arguments)).await?;
            let jobs = backlog("jobs", 20, 64);
            host.publish("", &jobs).await?;
            let default_type = async || {
                anyhow::Ok(cluster.management().get(&["vhosts", &host.name]).await?["default_queue_type"].take())
            };
            let before = default_type().await?;

            cluster
                .migrate(
                    host,
                    &["--staging", staging, "--set-default-queue-type", "quorum", "--accept", "priority-dropped"],
                )
                .await?
                .exited(0)?;
            assert_eq!(default_type().await?, "quorum");
            host.connect().await?.bind("jobs", "amq.topic", "added.later", table([])).await?;
            backlogs.note_topology().await?;
            use_the_queues(&mut backlogs).await?;

            cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
            let host = &backlogs.host;
            ends(cluster, host, RunStatus::RollbackCompleted).await?;
            assert_eq!(cluster.management().get(&["vhosts", &host.name]).await?["default_queue_type"], before);
            let mut rebuilt = host.queue("jobs").await?;
            // The broker adds the type to any queue that is declared while the host has a default.
            rebuilt["arguments"].as_object_mut().context("no arguments")?.remove("x-queue-type");
            assert_eq!(rebuilt["arguments"], json!({"x-max-priority": 3, "x-queue-mode": "lazy"}));
            assert_eq!(rebuilt["policy"], "mirror");
            host.expect("jobs", "classic", &jobs).await?;
            assert_eq!(backlogs.count("quorum").await?, 0);
            backlogs.expect_whole().await?;
            cluster.spools_removed().await?;
        }
        Ok(())
    });
}

#[test]
fn a_rollback_survives_crashes_too() {
    shared(async |cluster| {
        for failpoint in ["agent.drain.chunk", "agent.swap.deleted", "agent.refill.chunk"] {
            eprintln!("{failpoint}");
            let backlogs = begin(cluster, &small_budget(), &Launch::new(), &ONE_OF_EACH, &[]).await?;
            ends(cluster, &backlogs.host, RunStatus::Completed).await?;
            cluster.relaunch(&small_budget(), &crash_at(Launch::new(), failpoint)).await?;
            let cli = cluster.cli();
            let (outcome, _) = tokio::try_join!(cli.run(&["rollback", "--yes"]), async {
                an_agent_crashes(cluster).await?;
                ends(cluster, &backlogs.host, RunStatus::RollbackCompleted).await
            })?;
            outcome.exited(0)?;
            backlogs.expect("classic").await?;
        }
        Ok(())
    });
}
