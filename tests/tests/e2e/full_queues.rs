//! A refill never pushes a message out of a queue that has a length limit.

use std::time::Duration;

use quorate_proto::v1::RunStatus;
use quorate_tests::{Damage, Launch, Process, Shape, backlog};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::last_resort::by_hand;
use crate::runner::{disposable, shared};
use crate::support::faults::{ABOVE_BUDGET, ACCEPT_TTL, agent_at, arm_one, ends, load, slow_at, small_budget, start};
use crate::support::traffic::{expiring, numbered};

const HOUR_MS: u64 = 3_600_000;
const SHORT_TTL_MS: usize = 8000;

#[test]
fn a_full_queue_is_rebuilt_when_its_refill_has_lost_count() {
    shared(async |cluster| {
        cluster.relaunch(&small_budget(), &slow_at(Launch::new(), "agent.refill.chunk", 300)).await?;
        let backlogs = load(cluster, &[ABOVE_BUDGET]).await?;
        let (host, limits) = (&backlogs.host, json!({"message-ttl": HOUR_MS, "max-length": ABOVE_BUDGET.0 + 1}));
        host.policy("limits", "^queue-", "quorum_queues", 1, limits).await?;
        // Once this one may have expired, the queue's depth no longer gives the position.
        host.publish("", &expiring(numbered("queue-0", "brief", 1), |_| SHORT_TTL_MS)).await?;
        let overdue = Instant::now() + Duration::from_millis(SHORT_TTL_MS as u64);
        start(cluster, host, &ACCEPT_TTL).await?;
        let node = agent_at(cluster, "agent.refill.chunk", 4).await?;
        cluster.nodes[node].process.kill();
        sleep_until(overdue).await;
        cluster.restore_brokers().await?;

        ends(cluster, host, RunStatus::Completed).await?;
        cluster.coordinator.logged("no room for what its refill might repeat").await?;
        backlogs.expect("quorum").await
    });
}

#[test]
fn a_kept_stage_goes_back_only_as_far_as_its_queue_has_room() {
    disposable(Shape::default(), async |cluster| {
        let (count, size) = ABOVE_BUDGET;
        arm_one(cluster, &small_budget(), 0, &Launch::new().failpoint("agent.refill.chunk", "3*off->return")).await?;
        let backlogs = load(cluster, &[ABOVE_BUDGET]).await?;
        let (host, limits) = (&backlogs.host, json!({"message-ttl": HOUR_MS, "max-length-bytes": count * size}));
        host.policy("limits", "^queue-", "quorum_queues", 1, limits).await?;
        start(cluster, host, &ACCEPT_TTL).await?;
        cluster.agents[0].exited().await?;
        cluster.quorate_processes().for_each(Process::kill);
        by_hand(cluster, 0, &["reopen", "--force"]).await?.exited(0)?;
        let newer = backlog("queue-0", count / 5, size);
        host.publish("", &newer).await?;

        cluster.agents[0].revive()?;
        cluster.agents[0].logged("listening").await?;
        ends(cluster, host, RunStatus::Failed).await?;
        cluster.ready().await?;
        cluster.quorate(&["resume"]).await?.exited(4)?.says("the queue is full")?;
        let mut found = host.take_all("queue-0").await?;
        assert!(found.len() > count - 5, "it stopped at {} messages", found.len());
        cluster.quorate(&["resume"]).await?.exited(0)?;
        found.extend(host.take_all("queue-0").await?);

        let sent = [&backlogs.queues[0].messages[..], &newer].concat();
        let Damage { lost, duplicated, .. } = Damage::between(&sent, &found);
        assert_eq!((lost, duplicated), (0, 0));
        cluster.spools_removed().await
    });
}
