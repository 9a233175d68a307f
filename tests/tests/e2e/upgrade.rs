//! Today's programs finish what those of release 0.2.0 left, from its journals and stages.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lapin::types::AMQPValue;
use quorate_proto::v1::RunStatus;
use quorate_tests::{
    Backlog, Backlogs, Binaries, Cluster, Launch, Message, PASSWORD, USERNAME, Vhost, backlog, eventually, table, text,
};
use serde_json::json;

use crate::runner::{BINARIES, shared};
use crate::support::STAGES;
use crate::support::faults::{ACCEPT_TTL, ONE_OF_EACH, WITHIN_BUDGET, completes, ends, give_ttl, load, small_budget};

const OLD_COMMIT: &str = "44689267e3c379b5abf8a0383e70d60d26467b22";

static OLD: LazyLock<Binaries> = LazyLock::new(|| {
    match std::env::var_os("QUORATE_TEST_OLD_BINARIES") {
        Some(directory) => Binaries::in_directory(directory.as_ref()),
        None => Binaries::of_commit(OLD_COMMIT),
    }
    .expect("the binaries of 0.2.0")
});

/// Several chunks of a stage.
const LARGE_BODY: usize = 1280 << 10;

/// How a drain reads the backlogs of [`load_every_kind`].
#[derive(Clone, Copy, Debug)]
enum Reading {
    Browsed,
    Consumed,
}

impl Reading {
    fn coordinator(self) -> Launch {
        match self {
            Self::Browsed => Launch::new().flag("--lease", "2s"),
            Self::Consumed => small_budget(),
        }
    }
}

/// As [`shared`], but with no cluster kept waiting while the old programs are built.
fn upgrading(test: impl AsyncFnOnce(&mut Cluster) -> Result<()>) {
    LazyLock::force(&OLD);
    shared(test);
}

/// One queue a node, each with a large message. The first holds only messages with its name for their key. The second
/// also has other keys and a `CC` header, and the third has other keys and messages with a TTL.
async fn load_every_kind(cluster: &mut Cluster) -> Result<Backlogs> {
    let mut backlogs = Backlogs::prepare(cluster.vhost().await?, &[WITHIN_BUDGET; 3]).await?;
    // A refill that is stopped at its second chunk is in the middle of the first of these.
    for (queue, position) in backlogs.queues.iter_mut().zip([70, 150, 190]) {
        queue.messages.insert(position, backlog(&queue.queue, 1, LARGE_BODY).remove(0));
    }
    let copied = table([("CC", AMQPValue::FieldArray(vec![text("bystander")].into()))]);
    for message in backlogs.queues[1].messages.iter_mut().step_by(7) {
        message.properties = message.properties.clone().with_headers(copied.clone());
    }
    for message in backlogs.queues[2].messages.iter_mut().step_by(3) {
        message.properties = message.properties.clone().with_expiration("3600000".into());
    }
    backlogs.queues[1..].iter_mut().for_each(Backlog::key_last_quarter);
    backlogs.fill(&table([])).await?;
    backlogs.host.synchronised().await?;

    // It comes too late for the copies, so only a refill that follows the header can put anything in it.
    backlogs.host.declare("bystander", table([("x-queue-type", text("quorum"))])).await?;
    backlogs.queues.push(Backlog { queue: "bystander".into(), messages: Vec::new(), extra_bindings: 0 });
    backlogs.note_topology().await?;
    Ok(backlogs)
}

/// Starts the old programs with no state, since they refuse today's journals.
async fn install_old(cluster: &mut Cluster, coordinator: &Launch) -> Result<()> {
    cluster.replace_programs(&OLD);
    set_tags(cluster, "administrator,impersonator").await?;
    cluster.quorate_processes().try_for_each(|process| process.destroy())?;
    cluster.relaunch(coordinator, &Launch::new()).await
}

/// Kills the old programs, and puts today's in their place without starting them. Only the old need to impersonate.
async fn install_todays(cluster: &mut Cluster) -> Result<()> {
    cluster.replace_programs(&BINARIES);
    set_tags(cluster, "administrator").await
}

async fn set_tags(cluster: &Cluster, tags: &str) -> Result<()> {
    cluster.management().put(&["users", USERNAME], json!({"password": PASSWORD, "tags": tags})).await
}

/// Gives the old programs a command, and replaces them once every agent is at a failpoint.
async fn kill_old_at(cluster: &mut Cluster, coordinator: &Launch, failpoint: &str, command: &[&str]) -> Result<()> {
    let (action, times) = if failpoint.ends_with(".chunk") { ("1*off->pause", 2) } else { ("pause", 1) };
    // None may die before all are there, since the others need it for their copies.
    cluster.relaunch(coordinator, &Launch::new().failpoint(failpoint, action)).await?;
    cluster.quorate(&[command, &["--yes", "--detach"]].concat()).await?.exited(0)?;
    for agent in &cluster.agents {
        agent.reached(failpoint, times).await?;
    }
    install_todays(cluster).await
}

/// Has the old programs migrate every kind of backlog, up to a failpoint.
async fn abandon(cluster: &mut Cluster, reading: Reading, failpoint: &str, staging: &str) -> Result<Backlogs> {
    eprintln!("{reading:?} backlogs at {failpoint} with --staging {staging}");
    install_old(cluster, &reading.coordinator()).await?;
    let backlogs = load_every_kind(cluster).await?;
    let command = ["migrate", "--vhost", &backlogs.host.name, "--staging", staging];
    kill_old_at(cluster, &reading.coordinator(), failpoint, &command).await?;
    Ok(backlogs)
}

async fn finish(cluster: &mut Cluster, backlogs: Backlogs) -> Result<()> {
    let restarts = completes(cluster, &backlogs).await?;
    ensure!(restarts == 1 + cluster.agents.len(), "today's programs were started {restarts} times");
    backlogs.host.delete().await
}

/// The ready messages of a queue, which a fence keeps clients from asking for.
async fn depth(cluster: &Cluster, host: &Vhost, queue: &str) -> Result<usize> {
    let name = format!(r#"rabbit_misc:r(<<"{}">>, queue, <<"{queue}">>)"#, host.name);
    let expression = format!("{{ok, Q}} = rabbit_amqqueue:lookup({name}), element(2, rabbit_amqqueue:stat(Q)).");
    Ok(cluster.nodes[0].eval(&expression).await?.parse()?)
}

/// Waits until the broker shows that only the stage has all of the second queue's messages.
async fn holds_a_part(cluster: &Cluster, backlogs: &Backlogs) -> Result<()> {
    let Backlog { queue, messages, .. } = &backlogs.queues[1];
    eventually(&format!("{queue} to hold a part of its backlog"), async || {
        let depth = depth(cluster, &backlogs.host, queue).await?;
        ensure!((1..messages.len()).contains(&depth), "it holds {depth} of {}", messages.len());
        Ok(())
    })
    .await
}

async fn expect_deleted(host: &Vhost) -> Result<()> {
    let left: Vec<_> = host.queues().await?.into_keys().filter(|name| name.starts_with("queue-")).collect();
    ensure!(left.is_empty(), "{left:?} should exist only in their stages");
    Ok(())
}

#[test]
#[ignore = "builds release 0.2.0"]
fn queues_that_exist_only_in_their_stages_come_back() {
    upgrading(async |cluster| {
        for staging in STAGES {
            for reading in [Reading::Browsed, Reading::Consumed] {
                let backlogs = abandon(cluster, reading, "agent.swap.deleted", staging).await?;
                expect_deleted(&backlogs.host).await?;
                finish(cluster, backlogs).await?;
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "builds release 0.2.0"]
fn a_drain_is_carried_on() {
    upgrading(async |cluster| {
        for staging in STAGES {
            let backlogs = abandon(cluster, Reading::Browsed, "agent.drain.chunk", staging).await?;
            finish(cluster, backlogs).await?;

            // Each release then writes a part of the stage.
            let backlogs = abandon(cluster, Reading::Consumed, "agent.drain.acknowledged", staging).await?;
            holds_a_part(cluster, &backlogs).await?;
            finish(cluster, backlogs).await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "builds release 0.2.0"]
fn a_refill_is_carried_on_and_its_private_exchanges_are_removed() {
    upgrading(async |cluster| {
        for staging in STAGES {
            for failpoint in ["agent.refill.chunk", "agent.refill.end"] {
                let backlogs = abandon(cluster, Reading::Consumed, failpoint, staging).await?;
                let topology = backlogs.host.topology().await?;
                let private = topology.iter().filter(|line| line.starts_with("exchange \"quorate.refill."));
                ensure!(private.count() == 2, "two queues should have a private exchange: {topology:#?}");
                if failpoint.ends_with(".chunk") {
                    holds_a_part(cluster, &backlogs).await?;
                }
                finish(cluster, backlogs).await?;
            }
        }
        Ok(())
    });
}

#[test]
#[ignore = "builds release 0.2.0"]
fn a_release_is_carried_on_from_the_ledger_in_the_broker() {
    upgrading(async |cluster| {
        install_old(cluster, &small_budget()).await?;
        let backlogs = load_every_kind(cluster).await?;
        give_ttl(&backlogs.host).await?;
        let command = [&["migrate", "--vhost", &backlogs.host.name][..], &ACCEPT_TTL].concat();
        kill_old_at(cluster, &small_budget(), "agent.refill.chunk", &command).await?;
        holds_a_part(cluster, &backlogs).await?;
        finish(cluster, backlogs).await
    });
}

#[test]
#[ignore = "builds release 0.2.0"]
fn a_message_from_an_old_spool_still_expires() {
    const TTL: Duration = Duration::from_secs(20);
    upgrading(async |cluster| {
        install_old(cluster, &small_budget()).await?;
        let mut backlogs = Backlogs::prepare(cluster.vhost().await?, &[(20, 64); 3]).await?;
        let expiring =
            Message::new("queue-0", "expires").with(|it| it.with_expiration(TTL.as_millis().to_string().into()));
        backlogs.queues[0].messages.insert(0, expiring);
        let published = Instant::now();
        backlogs.fill(&table([])).await?;
        backlogs.note_topology().await?;
        backlogs.host.synchronised().await?;
        kill_old_at(cluster, &small_budget(), "agent.swap.deleted", &["migrate", "--vhost", &backlogs.host.name])
            .await?;
        ensure!(published.elapsed() < TTL, "the message may have expired before the drain");

        ends(cluster, &backlogs.host, RunStatus::Completed).await?;
        backlogs.queues[0].messages.remove(0);
        let client = backlogs.host.connect().await?;
        eventually("the message to expire", async || {
            let depth = client.depth("queue-0").await?;
            (depth == 20).then_some(()).with_context(|| format!("the queue holds {depth}"))
        })
        .await?;
        backlogs.expect("quorum").await
    });
}

#[test]
#[ignore = "builds release 0.2.0"]
fn with_no_coordinator_the_agents_refill_from_old_spools() {
    upgrading(async |cluster| {
        let mut backlogs = abandon(cluster, Reading::Consumed, "agent.swap.deleted", "spool").await?;
        expect_deleted(&backlogs.host).await?;
        let by_hand = async |index: usize, arguments: &[&str]| {
            let agent = cluster.agent_cli(index).env("QUORATE_STATE_DIR", cluster.agents[index].directory.display());
            agent.run(arguments).await?.exited(0)
        };
        for (index, Backlog { queue, .. }) in backlogs.queues[..3].iter().enumerate() {
            by_hand(index, &["show"]).await?.says(queue)?;
            by_hand(index, &["refill", "--queue", queue]).await?;
        }
        by_hand(0, &["reopen", "--force"]).await?;
        backlogs.expect("quorum").await?;

        backlogs.queues.iter_mut().for_each(|backlog| backlog.messages.clear());
        cluster.supervise(&backlogs.host).await?;
        backlogs.expect_whole().await?;
        cluster.spools_removed().await
    });
}

#[test]
#[ignore = "builds release 0.2.0"]
fn an_old_run_is_rolled_back_whichever_release_begins_the_rollback() {
    upgrading(async |cluster| {
        for begun_by_old in [false, true] {
            install_old(cluster, &small_budget()).await?;
            let mut backlogs = load_every_kind(cluster).await?;
            cluster.migrate(&backlogs.host, &[]).await?.exited(0)?;
            if begun_by_old {
                kill_old_at(cluster, &small_budget(), "agent.swap.deleted", &["rollback"]).await?;
                expect_deleted(&backlogs.host).await?;
            } else {
                install_todays(cluster).await?;
                cluster.relaunch(&small_budget(), &Launch::new()).await?;
                cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
            }
            ends(cluster, &backlogs.host, RunStatus::RollbackCompleted).await?;
            backlogs.host.expect("bystander", "quorum", &[]).await?;
            backlogs.queues.retain(|backlog| backlog.queue != "bystander");
            backlogs.expect("classic").await?;
            cluster.spools_removed().await?;
        }
        Ok(())
    });
}

#[test]
#[ignore = "builds release 0.2.0"]
fn the_old_command_line_drives_the_coordinator() {
    upgrading(async |cluster| {
        let mut backlogs = load(cluster, &ONE_OF_EACH).await?;
        let (old, name) = (cluster.tool(&OLD.quorate), backlogs.host.name.clone());
        old.run(&["--version"]).await?.says("0.2.0")?;
        let nodes = old.run(&["nodes"]).await?.exited(0)?;
        cluster.nodes.iter().try_fold(nodes, |nodes, node| nodes.says(&node.name))?;

        backlogs.host.declare("jobs", table([("x-message-ttl", AMQPValue::LongInt(3_600_000))])).await?;
        backlogs.host.synchronised().await?;
        old.run(&["check", "--vhost", &name]).await?.exited(3)?.says("message-ttl")?;
        old.run(&["migrate", "--vhost", &name, "--yes"]).await?.exited(3)?;
        ensure!(backlogs.count("quorum").await? == 0, "a blocked run has moved a queue");
        cluster.management().delete(&["queues", &name, "jobs"]).await?;
        old.run(&["check", "--vhost", &name]).await?.exited(0)?.says("queue-1")?;

        old.run(&["migrate", "--vhost", &name, "--yes"]).await?.exited(0)?;
        backlogs.expect("quorum").await?;
        let id = cluster.run_of(&backlogs.host).await?.id;
        old.run(&["status", "--wait"]).await?.exited(0)?.says(&id)?;
        old.run(&["list"]).await?.exited(0)?.says(&id)?.says(&name)?;
        // Reports hold more than this release knows of, and scripts read them.
        let status = old.run(&["status", &id, "--json"]).await?.exited(0)?.json()?;
        ensure!(status["status"] == "RUN_STATUS_COMPLETED", "the status is {status}");

        backlogs.queues[0].messages.truncate(10);
        backlogs.queues[1].messages.clear();
        backlogs.host.publish("", &backlogs.queues[0].messages).await?;
        old.run(&["rollback", "--yes"]).await?.exited(0)?;
        backlogs.expect("classic").await
    });
}
