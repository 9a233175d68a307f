//! The agent's commands for when no coordinator can be had.

use std::time::Duration;

use anyhow::Result;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Cluster, Launch, Message, Outcome, Process, Shape, table};

use crate::runner::{disposable, shared};
use crate::support::faults::{
    ABOVE_BUDGET, ACCEPT_TTL, ONE_OF_EACH, arm_one, begin, completes, crash_at, ends, give_ttl, load, meanwhile,
    small_budget, start,
};
use crate::support::traffic::dead_letters_to;

pub async fn by_hand(cluster: &Cluster, agent: usize, arguments: &[&str]) -> Result<Outcome> {
    let directory = cluster.agents[agent].directory.display().to_string();
    cluster.agent_cli(agent).run(&[arguments, &["--state-dir", &directory]].concat()).await
}

#[test]
fn with_no_coordinator_the_agents_refill_their_queues_and_reopen_the_host() {
    shared(async |cluster| {
        // None may die before all are there, since the others need it for their copies.
        let agents = Launch::new().failpoint("agent.swap.deleted", "pause");
        let mut backlogs = begin(cluster, &small_budget(), &agents, &ONE_OF_EACH, &[]).await?;
        for agent in &cluster.agents {
            agent.reached("agent.swap.deleted", 1).await?;
        }
        let id = cluster.run_of(&backlogs.host).await?.id;
        cluster.quorate_processes().for_each(|process| process.kill());
        assert!(backlogs.host.queues().await?.is_empty());

        for (index, backlog) in backlogs.queues.iter().enumerate() {
            by_hand(cluster, index, &["show"]).await?.exited(0)?.says(&id)?.says(&backlog.queue)?;
            by_hand(cluster, index, &["refill", "--queue", &backlog.queue]).await?.exited(0)?;
        }
        by_hand(cluster, 1, &["refill", "--queue", "queue-1"]).await?.exited(0)?;
        // One agent cannot know what the others have refilled.
        by_hand(cluster, 0, &["reopen"]).await?.exited(1)?;
        assert!(backlogs.host.is_fenced().await?);
        by_hand(cluster, 0, &["reopen", "--force"]).await?.exited(0)?;
        backlogs.expect_whole().await?;

        // Clients have now emptied the queues, and a coordinator that comes back must leave them so.
        backlogs.queues.iter_mut().for_each(|backlog| backlog.messages.clear());
        cluster.supervise(&backlogs.host).await?;
        backlogs.expect_whole().await?;
        cluster.spools_removed().await
    });
}

#[test]
fn an_agent_that_never_heard_of_the_swap_does_not_reopen_over_a_missing_queue() {
    shared(async |cluster| {
        let coordinator = small_budget().failpoint("coordinator.planned", "1*sleep(1500)");
        arm_one(cluster, &coordinator, 0, &crash_at(Launch::new(), "agent.swap.deleted")).await?;
        let backlogs = load(cluster, &[ABOVE_BUDGET]).await?;
        start(cluster, &backlogs.host, &[]).await?;
        meanwhile(&cluster.coordinator, "coordinator.planned", async { cluster.agents[2].pause() }).await?;
        cluster.agents[2].kill();
        cluster.agents[0].exited().await?;
        cluster.quorate_processes().for_each(Process::kill);

        for arguments in [&["reopen"][..], &["reopen", "--force"], &["refill", "--queue", "queue-0"]] {
            by_hand(cluster, 2, arguments).await?.exited(1)?.says("queue-0")?;
        }
        assert!(backlogs.host.is_fenced().await?);
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_forced_reopening_in_mid_refill_is_refused() {
    shared(async |cluster| {
        let agents = Launch::new().failpoint("agent.refill.chunk", "3*off->return");
        let backlogs = begin(cluster, &small_budget(), &agents, &[ABOVE_BUDGET], &[]).await?;
        cluster.agents[0].exited().await?;
        cluster.quorate_processes().for_each(Process::kill);

        by_hand(cluster, 0, &["reopen", "--force"]).await?.exited(1)?.says("of 500 messages")?;
        by_hand(cluster, 0, &["refill", "--queue", "queue-0"]).await?.exited(0)?;
        by_hand(cluster, 0, &["reopen"]).await?.exited(0)?;
        backlogs.expect("quorum").await?;
        cluster.agents[0].revive()?;
        cluster.supervise(&backlogs.host).await?;
        cluster.spools_removed().await
    });
}

#[test]
fn a_forced_reopening_keeps_a_stage_that_it_cannot_account_for() {
    shared(async |cluster| {
        // With a TTL on the queue, its depth cannot show that the refill is unfinished.
        arm_one(cluster, &small_budget(), 0, &Launch::new().failpoint("agent.refill.chunk", "3*off->return")).await?;
        let backlogs = load(cluster, &[ABOVE_BUDGET]).await?;
        give_ttl(&backlogs.host).await?;
        start(cluster, &backlogs.host, &ACCEPT_TTL).await?;
        cluster.agents[0].exited().await?;
        cluster.quorate_processes().for_each(Process::kill);
        by_hand(cluster, 0, &["reopen", "--force"]).await?.exited(0)?;
        assert!(!backlogs.host.is_fenced().await?);

        cluster.agents[0].revive()?;
        cluster.agents[0].logged("listening").await?;
        let (run, _) = ends(cluster, &backlogs.host, RunStatus::Failed).await?;
        assert!(run.verified.is_empty(), "{run:?}");
        cluster.ready().await?;
        cluster.quorate(&["status"]).await?.says("--discard-stages")?;
        cluster.quorate(&["resume"]).await?.exited(0)?;
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_queue_is_not_released_by_hand_while_its_dead_letter_queue_is_missing() {
    // The forced reopening keeps the stages, since the broker cannot account for what expired.
    disposable(Shape::default(), async |cluster| {
        cluster.relaunch(&Launch::new(), &Launch::new().failpoint("agent.swap.deleted", "pause")).await?;
        let host = cluster.vhost().await?;
        host.mirror("^(orders|failed)$").await?;
        host.declare("orders", dead_letters_to("failed")).await?;
        host.declare("failed", table([])).await?;
        host.synchronised().await?;
        let expiring = Message::new("orders", "late").with(|properties| properties.with_expiration("5000".into()));
        host.publish("", &vec![expiring; 20]).await?;
        start(cluster, &host, &[]).await?;
        for agent in &cluster.agents[..2] {
            agent.reached("agent.swap.deleted", 1).await?;
        }
        cluster.quorate_processes().for_each(|process| process.kill());
        tokio::time::sleep(Duration::from_secs(5)).await;

        by_hand(cluster, 0, &["refill", "--queue", "orders"]).await?.exited(1)?.says("shares dead letters with")?;
        by_hand(cluster, 1, &["refill", "--queue", "failed"]).await?.exited(0)?;
        by_hand(cluster, 0, &["refill", "--queue", "orders"]).await?.exited(0)?;
        by_hand(cluster, 0, &["reopen", "--force"]).await?.exited(0)?;
        let client = host.connect().await?;
        for _ in 0..20 {
            assert_eq!(client.next("failed").await?.data, b"late");
        }
        Ok(())
    });
}
