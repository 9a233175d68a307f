//! Alarms, slow queues, timeouts and deadlines.

use anyhow::Result;
use quorate_core::model::RunRules;
use quorate_proto::v1::RunStatus;
use quorate_tests::{Backlogs, Cluster, Launch, Vhost, eventually};

use crate::runner::shared;
use crate::support::faults::{
    ABOVE_BUDGET, MANY, ONE_OF_EACH, WITHIN_BUDGET, begin, completes, crash_at, fails_whole, hold_at, load, meanwhile,
    slow_at, small_budget, stalled, with_leader,
};
use crate::support::set_broker_setting;

#[test]
fn an_alarm_in_mid_refill_pauses_the_run_until_it_clears() {
    shared(async |cluster| {
        for (resource, setting, raising, usual) in [
            ("memory", "set_vm_memory_high_watermark", "0.00001", "0.4"),
            ("disk", "set_disk_free_limit", "1000000GB", "50MB"),
        ] {
            let agents = hold_at("agent.refill.chunk");
            let backlogs = begin(cluster, &small_budget(), &agents, &ONE_OF_EACH, &[]).await?;
            meanwhile(&cluster.agents[1], "agent.refill.chunk", cluster.nodes[2].ctl(&[setting, raising])).await?;

            let reason = stalled(cluster, &backlogs.host).await?;
            assert!(reason.contains(resource), "a {resource} alarm is on, and the run waits for {reason:?}");
            cluster.nodes[2].ctl(&[setting, usual]).await?;
            assert_eq!(completes(cluster, &backlogs).await?, 0);
        }
        Ok(())
    });
}

/// Makes the leader of `queue-0` answer nothing for five seconds.
async fn stall_leader(cluster: &Cluster, host: &Vhost) -> Result<()> {
    let action = "ok = sys:suspend(Leader), {ok, _} = timer:apply_after(5000, sys, resume, [Leader])";
    with_leader(cluster, host, "queue-0", action).await
}

#[test]
fn a_slow_leader_is_not_taken_for_an_empty_queue_on_resuming() {
    shared(async |cluster| {
        let agents = Launch::new().failpoint("agent.refill.chunk", "4*off->return");
        let backlogs = begin(cluster, &small_budget(), &agents, &[ABOVE_BUDGET], &[]).await?;
        cluster.agents[0].exited().await?;
        stall_leader(cluster, &backlogs.host).await?;
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_slow_leader_is_not_taken_for_an_empty_queue_on_rolling_back() {
    shared(async |cluster| {
        let backlogs = load(cluster, &[WITHIN_BUDGET]).await?;
        cluster.migrate(&backlogs.host, &[]).await?.exited(0)?;
        let client = backlogs.host.connect().await?;
        stall_leader(cluster, &backlogs.host).await?;
        assert_eq!(client.depth("queue-0").await?, 0, "the broker should now misreport the depth");

        // It may wait for the leader, or refuse until it answers.
        eventually("a rollback", async || cluster.quorate(&["rollback", "--yes"]).await?.exited(0)).await?;
        backlogs.expect("classic").await
    });
}

#[test]
fn a_drain_may_take_longer_than_the_consumer_timeout() {
    shared(async |cluster| {
        let timeout = set_broker_setting(cluster, "consumer_timeout", "1500").await?;
        let tick = set_broker_setting(cluster, "channel_tick_interval", "100").await?;
        // No single chunk takes that long, or nothing could ever be acknowledged in time.
        let agents = slow_at(Launch::new(), "agent.drain.chunk", 300);
        for coordinator in [Launch::new(), small_budget()] {
            let backlogs = begin(cluster, &coordinator, &agents, &[ABOVE_BUDGET], &[]).await?;
            completes(cluster, &backlogs).await?;
        }
        set_broker_setting(cluster, "consumer_timeout", &timeout).await?;
        set_broker_setting(cluster, "channel_tick_interval", &tick).await.map(drop)
    });
}

#[test]
fn no_queue_is_started_that_would_exceed_the_longest_outage() {
    shared(async |cluster| {
        let backlogs = load(cluster, &[WITHIN_BUDGET, ABOVE_BUDGET]).await?;
        cluster.migrate(&backlogs.host, &["--max-outage", "1ms"]).await?;
        assert_eq!(backlogs.count("classic").await?, 2);
        backlogs.expect_topology().await?;
        cluster.migrate(&backlogs.host, &["--max-outage", "10m"]).await?.exited(0)?;
        backlogs.expect("quorum").await
    });
}

#[test]
fn queues_that_each_fit_the_longest_outage_are_not_all_started_at_once() {
    shared(async |cluster| {
        let backlogs = load(cluster, &MANY).await?;
        cluster.migrate(&backlogs.host, &["--max-outage", "1s"]).await?.exited(4)?.says("--max-outage")?;
        // The estimate is over 20 ms a queue, and 48 could be under way together.
        assert!(backlogs.count("quorum").await? <= 35);
        backlogs.expect_whole().await
    });
}

#[test]
fn with_agents_a_run_that_is_slower_than_planned_reopens_at_the_longest_outage() {
    shared(async |cluster| {
        let agents = slow_at(Launch::new(), "agent.swap.proved", 3000);
        let backlogs = begin(cluster, &Launch::new(), &agents, &MANY, &["--max-outage", "3s"]).await?;
        cluster.supervise(&backlogs.host).await?;
        let migrated = backlogs.count("quorum").await?;
        assert!((1..MANY.len()).contains(&migrated), "{migrated} queues were migrated");
        backlogs.expect_whole().await
    });
}

#[test]
fn with_agents_past_the_stall_deadline_a_host_whose_queues_are_whole_reopens() {
    shared(async |cluster| {
        let coordinator = small_budget().flag("--stall-deadline", "3s");
        let agents = crash_at(Launch::new(), "agent.drain.chunk");
        let backlogs = begin(cluster, &coordinator, &agents, &[WITHIN_BUDGET], &[]).await?;
        let run = cluster.run_when(&backlogs.host, "give up", |run| run.has_stopped()).await?;
        assert!(!backlogs.host.is_fenced().await?, "{run:?}");
        assert!(run.next_command.starts_with("quorate resume"), "{run:?}");
        cluster.quorate(&["status", "--wait"]).await?.exited(4)?.says(&run.next_command)?;
        fails_whole(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn with_agents_past_the_stall_deadline_a_host_with_staged_messages_stays_closed() {
    shared(async |cluster| {
        let coordinator = small_budget().flag("--stall-deadline", "3s");
        for (command, kind) in [(&["resume"][..], "quorum"), (&["rollback", "--yes"], "classic")] {
            let agents = crash_at(Launch::new(), "agent.swap.deleted");
            let backlogs = begin(cluster, &coordinator, &agents, &ONE_OF_EACH, &[]).await?;
            let run = cluster.run_when(&backlogs.host, "give up", |run| run.has_stopped()).await?;
            assert_eq!(run.status(), RunStatus::RollbackPending, "{run:?}");
            assert!(backlogs.host.is_fenced().await? && run.next_command.starts_with("quorate "), "{run:?}");
            cluster.quorate(&["status", "--wait"]).await?.exited(4)?.says(&run.next_command)?;

            cluster.relaunch(&coordinator, &Launch::new()).await?;
            cluster.quorate(command).await?.exited(0)?;
            backlogs.expect(kind).await?;
            cluster.spools_removed().await?;
        }
        Ok(())
    });
}

/// Restarts the first agent whenever it dies in a drain, until it has done so `times` times or the run has stopped.
async fn die_in_every_drain(cluster: &mut Cluster, backlogs: &Backlogs, times: usize) -> Result<()> {
    let mut deaths = 0;
    eventually("the run to stop", async || {
        if !cluster.agents[0].is_running() {
            deaths += 1;
            cluster.agents[0].restart(&dying())?;
        }
        anyhow::ensure!(deaths >= times || cluster.run_of(&backlogs.host).await?.has_stopped(), "{deaths} deaths");
        Ok(())
    })
    .await
}

fn dying() -> Launch {
    Launch::new().failpoint("agent.drain.chunk", "4*sleep(60)->return")
}

#[test]
fn with_agents_a_drain_that_dies_every_time_leaves_no_pile_of_spools_and_can_be_interrupted() {
    shared(async |cluster| {
        let backlogs = begin(cluster, &Launch::new(), &dying(), &[ABOVE_BUDGET], &[]).await?;
        die_in_every_drain(cluster, &backlogs, 4).await?;
        let segments: Vec<_> = cluster.agents.iter().map(|agent| agent.files("spool").len()).collect();
        assert!(segments.iter().all(|&count| count <= 2), "{segments:?}");

        cluster.quorate(&["interrupt"]).await?.exited(0)?;
        die_in_every_drain(cluster, &backlogs, usize::MAX).await?;
        assert_eq!(cluster.run_of(&backlogs.host).await?.status(), RunStatus::Interrupted);
        backlogs.expect("classic").await
    });
}

#[test]
fn with_agents_a_drain_that_never_gets_further_meets_the_stall_deadline() {
    shared(async |cluster| {
        let coordinator = Launch::new().flag("--stall-deadline", "6s");
        let backlogs = begin(cluster, &coordinator, &dying(), &[ABOVE_BUDGET], &[]).await?;
        die_in_every_drain(cluster, &backlogs, usize::MAX).await?;
        fails_whole(cluster, &backlogs).await.map(drop)
    });
}
