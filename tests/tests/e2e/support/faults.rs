//! The backlogs and the moves that the fault tests share.

use anyhow::{Context, Result, ensure};
use quorate_core::model::RunRules;
use quorate_proto::v1::{Run, RunStatus};
use quorate_tests::{Backlogs, Cluster, Launch, Process, Vhost, eventually, without_agents};

/// Three chunks, of which nothing is acknowledged before the swap.
pub const WITHIN_BUDGET: (usize, usize) = (190, 4096);
/// Eight chunks, most of them acknowledged during the drain.
pub const ABOVE_BUDGET: (usize, usize) = (500, 4096);
pub const EMPTY: (usize, usize) = (0, 0);

/// One queue a node.
pub const ONE_OF_EACH: [(usize, usize); 3] = [WITHIN_BUDGET, ABOVE_BUDGET, EMPTY];
/// Whichever node is struck, it leads a queue on each side of the budget.
pub const BOTH_ON_EVERY_NODE: [(usize, usize); 7] =
    [WITHIN_BUDGET, WITHIN_BUDGET, WITHIN_BUDGET, ABOVE_BUDGET, ABOVE_BUDGET, ABOVE_BUDGET, EMPTY];

/// More queues than a run moves at once.
pub const MANY: [(usize, usize); 60] = [(3, 64); 60];

/// What admits a queue after [`give_ttl`].
pub const ACCEPT_TTL: [&str; 4] = ["--accept", "message-ttl", "--accept", "policy-change"];

/// Gives the new queues a TTL that no test outlasts, so that they are published wholly in the release.
pub async fn give_ttl(host: &Vhost) -> Result<()> {
    host.policy("ttl", "^queue-", "quorum_queues", 1, serde_json::json!({"message-ttl": 3_600_000})).await
}

/// The coordinator's flags in every fault test.
pub fn small_budget() -> Launch {
    Launch::new().flag("--browse-limit", "1MiB").flag("--memory-budget", "1MiB").flag("--lease", "2s")
}

/// Aborts a process at a failpoint: for one that every chunk passes, in mid-copy.
pub fn crash_at(launch: Launch, failpoint: &str) -> Launch {
    launch.failpoint(failpoint, if failpoint.ends_with(".chunk") { "1*off->return" } else { "return" })
}

/// Delays a process each time that it reaches a failpoint.
pub fn slow_at(launch: Launch, failpoint: &str, milliseconds: u32) -> Launch {
    launch.failpoint(failpoint, &format!("sleep({milliseconds})"))
}

/// Holds a process at a failpoint once, for long enough that [`meanwhile`] catches it there.
pub fn hold_at(failpoint: &str) -> Launch {
    Launch::new().failpoint(failpoint, "1*sleep(1500)")
}

/// Keeps a process where [`hold_at`] holds it, however long `action` takes.
pub async fn meanwhile<T>(process: &Process, failpoint: &str, action: impl Future<Output = Result<T>>) -> Result<T> {
    process.reached(failpoint, 1).await?;
    process.pause()?;
    let outcome = action.await;
    process.unpause()?;
    outcome
}

/// Evaluates Erlang in which `Leader` is a quorum queue's leader.
pub async fn with_leader(cluster: &Cluster, host: &Vhost, queue: &str, action: &str) -> Result<()> {
    let name = format!(r#"rabbit_misc:r(<<"{}">>, queue, <<"{queue}">>)"#, host.name);
    let expression =
        format!("{{ok, Queue}} = rabbit_amqqueue:lookup({name}), Leader = amqqueue:get_pid(Queue), {action}.");
    cluster.nodes[0].eval(&expression).await.map(drop)
}

/// Relaunches Quorate, loads a new host, and starts its run.
pub async fn begin(
    cluster: &mut Cluster,
    coordinator: &Launch,
    agents: &Launch,
    sizes: &[(usize, usize)],
    options: &[&str],
) -> Result<Backlogs> {
    // A process that an earlier round left running has counted failpoints already.
    for process in cluster.quorate_processes().filter(|process| process.times_at("") > 0) {
        process.kill();
    }
    cluster.relaunch(coordinator, agents).await?;
    let backlogs = load(cluster, sizes).await?;
    start(cluster, &backlogs.host, options).await?;
    Ok(backlogs)
}

pub async fn load(cluster: &mut Cluster, sizes: &[(usize, usize)]) -> Result<Backlogs> {
    let backlogs = Backlogs::load(cluster.vhost().await?, sizes).await?;
    backlogs.host.synchronised().await?;
    Ok(backlogs)
}

/// Starts a run and returns.
pub async fn start(cluster: &mut Cluster, host: &Vhost, options: &[&str]) -> Result<()> {
    let options = [options, &["--detach"]].concat();
    tokio::select! {
        biased;
        // A coordinator that crashes at its first failpoint may not get to answer.
        reached = cluster.coordinator.reached("", 1) => reached,
        outcome = cluster.migrate(host, &options) => outcome?.exited(0).map(drop),
    }
}

/// Waits until some agent has reached a failpoint `times` times, and gives its index.
pub async fn agent_at(cluster: &Cluster, failpoint: &str, times: usize) -> Result<usize> {
    eventually(&format!("an agent to reach {failpoint}"), async || {
        cluster.agents.iter().position(|agent| agent.times_at(failpoint) >= times).context("none has")
    })
    .await
}

/// Waits until some agent has crashed. Others that are armed may never get there: they can depend on it for a copy.
pub async fn an_agent_crashes(cluster: &mut Cluster) -> Result<()> {
    eventually("an agent to crash", async || {
        ensure!(!cluster.agents.iter_mut().all(Process::is_running), "all are running");
        Ok(())
    })
    .await
}

/// Relaunches Quorate with additions for the coordinator and for only one agent.
pub async fn arm_one(cluster: &mut Cluster, coordinator: &Launch, index: usize, agent: &Launch) -> Result<()> {
    cluster.coordinator.ensure_running(coordinator)?;
    for (other, process) in cluster.agents.iter_mut().enumerate() {
        if other == index { process.restart(agent)? } else { process.ensure_running(&Launch::new())? }
    }
    cluster.ready().await
}

/// Waits until the run says what it waits for, and gives that.
pub async fn stalled(cluster: &Cluster, host: &Vhost) -> Result<String> {
    let run = cluster.run_when(host, "wait", |run| run.has_stopped() || !run.waiting_for.is_empty()).await?;
    ensure!(!run.has_stopped(), "the run should wait, and has stopped: {run:?}");
    ensure!(host.is_fenced().await?, "the host is open while its run waits");
    Ok(run.waiting_for)
}

/// Restarts whatever of Quorate stops, until the run ends in `status`. Gives the run and the number of restarts.
pub async fn ends(cluster: &mut Cluster, host: &Vhost, status: RunStatus) -> Result<(Run, usize)> {
    let (run, restarts) = cluster.supervise(host).await?;
    ensure!(run.status() == status, "the run should end as {status:?}: {run:?}");
    Ok((run, restarts))
}

/// The right outcome of any fault: the run completes, every message is there once and in order, the bindings are
/// intact, the fence is lifted and nothing is left behind. Gives the number of restarts that it took.
pub async fn completes(cluster: &mut Cluster, backlogs: &Backlogs) -> Result<usize> {
    let (_, restarts) = ends(cluster, &backlogs.host, RunStatus::Completed).await?;
    backlogs.expect("quorum").await?;
    cluster.spools_removed().await?;
    Ok(restarts)
}

/// How many repeats a run may have made after Quorate died with depths that could not give its position: none with
/// agents, whose counts the broker keeps, and otherwise as many as it reports.
pub fn excused_repeats(run: &Run) -> usize {
    if without_agents() { run.counts.unwrap_or_default().possibly_repeated_messages as usize } else { 0 }
}

/// As [`completes`], but for the [`excused_repeats`].
pub async fn completes_but_for_repeats(cluster: &mut Cluster, backlogs: &Backlogs) -> Result<usize> {
    let (run, restarts) = ends(cluster, &backlogs.host, RunStatus::Completed).await?;
    if excused_repeats(&run) == 0 {
        return completes(cluster, backlogs).await.map(|_| restarts);
    }
    backlogs.expect_topology().await?;
    let damage = backlogs.damage().await?;
    ensure!(damage.lost == 0 && damage.duplicated <= excused_repeats(&run), "{damage:?} after {run:?}");
    Ok(restarts)
}

/// The run fails, and every queue is as it was.
pub async fn fails_whole(cluster: &mut Cluster, backlogs: &Backlogs) -> Result<Run> {
    let (run, _) = ends(cluster, &backlogs.host, RunStatus::Failed).await?;
    cluster.quorate(&["status", "--wait"]).await?.exited(4)?;
    backlogs.expect("classic").await?;
    cluster.spools_removed().await?;
    Ok(run)
}
