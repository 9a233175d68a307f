//! Agents that reach their nodes by AMQP and the management API, and so share one fence.

use anyhow::{Result, ensure};
use quorate_proto::v1::RunStatus;
use quorate_tests::{Backlogs, Cluster, Launch, Shape, eventually};

use super::survey::UNTAGGED;
use crate::runner::{disposable, shared};
use crate::support::faults::{BOTH_ON_EVERY_NODE, completes, crash_at, ends, small_budget, start};

const OPTIONS: [&str; 2] = [UNTAGGED, "--include-unmirrored"];

/// With limits and permissions that have to be the same afterwards.
async fn load(cluster: &Cluster, name: &str) -> Result<Backlogs> {
    let host = cluster.plain_vhost(name).await?;
    host.management.put(&["vhost-limits", name, "max-connections"], serde_json::json!({"value": 500})).await?;
    Backlogs::load(host, &BOTH_ON_EVERY_NODE).await
}

async fn expect_tidy(cluster: &Cluster) -> Result<()> {
    eventually("the agents to leave", async || {
        let parameters = cluster.management().list(&["global-parameters"]).await?;
        let names = parameters.iter().filter_map(|parameter| parameter["name"].as_str());
        let left: Vec<_> = names.filter(|it| it.starts_with("quorate.") && !it.contains(".journal.")).collect();
        ensure!(left.is_empty(), "{left:?} are left");
        Ok(())
    })
    .await
}

async fn each_copies_on_its_own_node(cluster: &mut Cluster, agents: &Launch) -> Result<()> {
    let counting = agents.clone().env("FAILPOINTS", "agent.drain.end=sleep(1);entry.raised=sleep(1)");
    cluster.relaunch(&small_budget(), &counting).await?;
    let backlogs = load(cluster, "plain").await?;
    let client = backlogs.host.connect().await?;
    cluster.migrate(&backlogs.host, &OPTIONS).await?.exited(0)?;
    client.disconnected().await?;
    assert_eq!(backlogs.count("quorum").await?, backlogs.queues.len());
    for agent in &cluster.agents {
        assert!(
            agent.times_at("agent.drain.end") >= 2 && agent.times_at("entry.raised") == 0,
            "{}",
            agent.log_tail(30)
        );
    }
    cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
    backlogs.expect("classic").await?;
    expect_tidy(cluster).await
}

/// Restarts the one agent as it was, and the run goes on by itself.
async fn one_is_killed(cluster: &mut Cluster, agents: &Launch, failpoint: &str, staging: &str) -> Result<()> {
    cluster.relaunch(&small_budget(), agents).await?;
    cluster.agents[1].restart(&crash_at(agents.clone(), failpoint))?;
    cluster.ready().await?;
    let backlogs = load(cluster, failpoint).await?;
    let permissions = cluster.management().list(&["permissions"]).await?;
    start(cluster, &backlogs.host, &[&OPTIONS[..], &["--staging", staging]].concat()).await?;
    cluster.agents[1].exited().await?;
    ensure!(backlogs.host.is_fenced().await?, "the virtual host is open");
    cluster.agents[1].restart(agents)?;
    completes(cluster, &backlogs).await?;
    assert_eq!(cluster.management().list(&["permissions"]).await?, permissions);
    expect_tidy(cluster).await
}

fn no_probe() -> Launch {
    Launch::new().switch("--no-probe")
}

#[test]
fn agents_on_rabbitmq_4_copy_beside_the_leaders_and_survive_a_kill() {
    disposable(Shape { version: Some("4.2.5"), ..Shape::default() }, async |cluster| {
        cluster.quorate(&["nodes"]).await?.exited(0)?.says("4.2.5")?;
        each_copies_on_its_own_node(cluster, &Launch::new()).await?;
        one_is_killed(cluster, &Launch::new(), "agent.refill.chunk", "spool").await
    });
}

#[test]
#[ignore = "slow"]
fn agents_with_no_probe_copy_beside_the_leaders_and_survive_a_kill() {
    shared(async |cluster| {
        cluster.agents[0].restart(&no_probe())?;
        cluster.ready().await?;
        cluster.quorate(&["check", "--vhost", "/"]).await?.exited(3)?.says("mixed-agents")?;
        each_copies_on_its_own_node(cluster, &no_probe()).await?;
        one_is_killed(cluster, &no_probe(), "agent.drain.acknowledged", "spool").await?;
        one_is_killed(cluster, &no_probe(), "agent.swap.deleted", "queue").await
    });
}

#[test]
fn another_agent_finishes_the_entry_of_one_that_dies_with_the_limit_raised() {
    shared(async |cluster| {
        cluster.relaunch(&small_budget(), &no_probe()).await?;
        cluster.agents[1].restart(&crash_at(no_probe(), "agent.refill.chunk"))?;
        cluster.ready().await?;
        let backlogs = load(cluster, "ajar").await?;
        let permissions = cluster.management().list(&["permissions"]).await?;
        start(cluster, &backlogs.host, &OPTIONS).await?;
        cluster.agents[1].exited().await?;
        cluster.agents[1].restart(&crash_at(no_probe(), "entry.raised"))?;
        cluster.agents[1].exited().await?;
        eventually("the fence to be whole again", async || {
            ensure!(backlogs.host.is_fenced().await?, "the limit is raised");
            ensure!(cluster.management().list(&["permissions"]).await? == permissions, "permissions are withdrawn");
            Ok(())
        })
        .await?;
        cluster.agents[1].restart(&no_probe())?;
        ends(cluster, &backlogs.host, RunStatus::Completed).await?;
        backlogs.expect("quorum").await?;
        expect_tidy(cluster).await
    });
}
