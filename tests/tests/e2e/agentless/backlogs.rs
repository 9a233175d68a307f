//! Backlogs and settings of which the management API shows nothing.

use anyhow::{Result, ensure};
use quorate_tests::{Backlogs, Launch, Message, table};

use super::scene::ends_with;
use super::survey::{UNTAGGED, alone};
use crate::runner::shared;
use crate::support::faults::crash_at;

#[test]
fn rabbitmq_4_gets_no_backlog_that_it_would_reorder() -> Result<()> {
    alone("4.2.5", "", async |cluster| {
        let host = cluster.plain_vhost("ranked").await?;
        let load = async |queue: &str, priorities: [u8; 3]| {
            let message = |number: usize| {
                Message::new(queue, number.to_string()).with(|it| it.with_priority(priorities[number / 10]))
            };
            let messages: Vec<_> = (0..30).map(message).collect();
            host.declare(queue, table([])).await?;
            host.publish("", &messages).await.map(|()| messages)
        };
        let (low, high) = (load("low", [0, 4, 1]).await?, load("high", [5, 200, 9]).await?);
        let (mixed, accepted) = (load("mixed", [4, 5, 4]).await?, load("accepted", [4, 5, 4]).await?);
        let migrate = ["migrate", "--yes", UNTAGGED, "--vhost", &host.name];
        let cli = cluster.broker_cli();
        cli.run(&[&migrate[..], &["--queue=accepted", "--accept=two-priorities"]].concat()).await?.exited(0)?;

        // What a drain has seen must outlive it.
        let crashing = [&migrate[..], &["--queue=mixed"]].concat();
        let mut command = cluster.broker_command("crashing", &crashing);
        command.restart(&crash_at(Launch::new(), "agent.drain.acknowledged"))?;
        ends_with(&mut command, None).await?;
        cli.run(&["resume"]).await?.exited(4)?.says("--accept two-priorities")?;
        cli.run(&migrate).await?.exited(4)?.says("--accept two-priorities")?;

        host.expect("low", "quorum", &low).await?;
        host.expect("high", "quorum", &high).await?;
        host.expect("mixed", "classic", &mixed).await?;
        let reordered = host.take_all("accepted").await?;
        ensure!(reordered != accepted && reordered.len() == accepted.len(), "the broker has no priorities");
        Ok(())
    })
}

#[test]
fn large_messages_of_unknown_size_take_little_memory() -> Result<()> {
    alone("4.2.5", "management_agent.disable_metrics_collector = true", async |cluster| {
        let backlogs = Backlogs::load(cluster.plain_vhost("large").await?, &[(2, 12 << 20); 16]).await?;
        let amqp = format!("--amqp-url=amqp://127.0.0.1:{}", backlogs.host.ports[0].amqp);
        let arguments = ["migrate", "--yes", UNTAGGED, &amqp, "--staging=spool", "--vhost", &backlogs.host.name];
        let (outcome, peak) = cluster.broker_cli().run_measuring_memory(&arguments).await?;
        outcome.exited(0)?;
        eprintln!("the command took {peak:?} MiB");
        ensure!(peak.is_some_and(|peak| peak < 300.0), "it took {peak:?} MiB");
        backlogs.expect("quorum").await
    })
}

#[test]
fn a_broker_may_give_quorum_queues_fewer_than_three_members() {
    shared(async |cluster| {
        let set = |size: u32| format!("rpc:multicall(application, set_env, [rabbit, quorum_cluster_size, {size}]).");
        let host = cluster.plain_vhost("single").await?;
        let messages = host.load("orders", 5, 100).await?;
        cluster.nodes[0].eval(&set(1)).await?;
        let arguments = ["migrate", "--yes", UNTAGGED, "--include-unmirrored", "--vhost", &host.name];
        cluster.broker_cli().run(&arguments).await?.exited(0)?;
        cluster.nodes[0].eval(&set(3)).await?;
        assert_eq!(host.queue("orders").await?["members"].as_array().map(Vec::len), Some(1));
        host.expect("orders", "quorum", &messages).await
    });
}
