//! A run with nothing in its way.

use quorate_tests::{Backlogs, Launch, Message, Shape, backlog, outage, table, text};
use serde_json::json;

use crate::runner::{disposable, shared};
use crate::support::STAGES;
use crate::support::faults::{EMPTY, WITHIN_BUDGET, begin, completes, slow_at};

#[test]
fn a_host_is_migrated_with_either_stage() {
    shared(async |cluster| {
        for staging in STAGES {
            let host = cluster.vhost().await?;
            let orders = host.load("orders", 2000, 1024).await?;
            host.load("idle", 0, 0).await?;
            let topology = host.topology().await?;

            cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;

            host.expect("orders", "quorum", &orders).await?;
            host.expect("idle", "quorum", &[]).await?;
            host.expect_topology(&topology).await?;
        }
        Ok(())
    });
}

#[test]
fn only_a_queue_with_messages_gets_a_temporary_quorum_queue() {
    shared(async |cluster| {
        let (agents, options) = (slow_at(Launch::new(), "agent.swap.deleted", 3000), ["--staging", "queue"]);
        let backlogs = begin(cluster, &Launch::new(), &agents, &[WITHIN_BUDGET, EMPTY], &options).await?;
        for agent in &cluster.agents[..2] {
            agent.reached("agent.swap.deleted", 1).await?;
        }
        let mut queues = backlogs.host.queues().await?;
        queues.retain(|name, _| name.starts_with("tmp_"));
        let found: Vec<_> =
            queues.iter().map(|(name, queue)| (name.replace(char::is_numeric, "0"), &queue["type"])).collect();
        assert_eq!(found, [("tmp_0000000000000_queue-0".into(), &json!("quorum"))]);
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn a_cluster_of_one_node_is_migrated() {
    disposable(Shape { nodes: 1, ..Shape::default() }, async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 2000, 1024).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        host.expect("orders", "quorum", &orders).await
    });
}

#[test]
fn only_mirrored_classic_queues_are_migrated_and_a_second_run_finds_nothing() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.mirror("^mirrored").await?;
        let mirrored = host.load("mirrored", 100, 64).await?;
        let plain = host.load("plain", 100, 64).await?;
        host.declare("mirrored-quorum", table([("x-queue-type", text("quorum"))])).await?;
        let quorum = backlog("mirrored-quorum", 100, 64);
        host.publish("", &quorum).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        let client = host.connect().await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;
        client.publish("", &[Message::new("nowhere", "still connected")]).await?;

        host.expect("mirrored", "quorum", &mirrored).await?;
        host.expect("plain", "classic", &plain).await?;
        host.expect("mirrored-quorum", "quorum", &quorum).await
    });
}

#[test]
fn a_check_changes_nothing() {
    shared(async |cluster| {
        let backlogs = Backlogs::load(cluster.vhost().await?, &[(100, 64), (0, 0)]).await?;
        let client = backlogs.host.connect().await?;
        cluster.check(&backlogs.host, &[]).await?.exited(0)?;
        assert_eq!(client.depth("queue-0").await?, 100);
        backlogs.expect("classic").await
    });
}

#[test]
fn quorum_leaders_are_spread_and_every_node_has_a_replica() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        // As uneven as the check of leader balance allows.
        for (node, queues) in [5, 4, 3].into_iter().enumerate() {
            let client = host.connect_to(node).await?;
            for number in 0..queues {
                client.declare(&format!("queue-{node}-{number}"), table([])).await?;
            }
        }
        host.synchronised().await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        let queues = host.queues().await?;
        for node in &cluster.nodes {
            assert_eq!(queues.values().filter(|queue| queue["leader"] == node.name).count(), 4, "{queues:#?}");
        }
        assert!(queues.values().all(|queue| queue["members"].as_array().map(Vec::len) == Some(3)), "{queues:#?}");
        Ok(())
    });
}

#[test]
fn the_limits_of_a_host_do_not_stop_a_run_and_come_back() {
    shared(async |cluster| {
        for staging in STAGES {
            let mut backlogs = Backlogs::load(cluster.vhost().await?, &[(100, 64), (0, 0)]).await?;
            let host = &backlogs.host;
            for (limit, value) in [("max-connections", 25), ("max-queues", 2)] {
                host.management.put(&["vhost-limits", &host.name, limit], json!({"value": value})).await?;
            }
            backlogs.note_topology().await?;
            cluster.migrate(&backlogs.host, &["--staging", staging]).await?.exited(0)?;
            backlogs.expect("quorum").await?;
        }
        Ok(())
    });
}

#[test]
fn a_run_is_reported_in_plain_lines_and_as_json() {
    shared(async |cluster| {
        let backlogs = Backlogs::load(cluster.vhost().await?, &[(700, 100), (34, 100)]).await?;
        let plain = cluster.migrate(&backlogs.host, &[]).await?.exited(0)?;
        for text in ["734", "outage", "verified"] {
            assert!(plain.stdout.to_lowercase().contains(text), "expected {text:?}, but {plain}");
        }
        assert!(!format!("{plain}").contains(['\x1b', '\r']), "only a terminal gets control codes, but {plain}");

        let run = cluster.run_of(&backlogs.host).await?;
        let counts = run.counts.unwrap();
        assert_eq!((counts.completed_queues, counts.confirmed_messages, counts.bytes), (2, 734, 73_400));
        assert!(outage(&run)? < plain.took);
        for command in ["status", "list"] {
            cluster.quorate(&[command]).await?.exited(0)?.says(&run.id)?;
            assert!(cluster.quorate(&[command, "--json"]).await?.exited(0)?.json()?.to_string().contains(&run.id));
        }

        let host = cluster.vhost().await?;
        host.load("orders", 10, 10).await?;
        for outcome in [cluster.check(&host, &["--json"]).await?, cluster.migrate(&host, &["--json"]).await?] {
            assert!(outcome.exited(0)?.json()?.to_string().contains(&host.name));
        }
        let nodes = cluster.quorate(&["nodes", "--json"]).await?.exited(0)?.json()?.to_string();
        assert!(cluster.nodes.iter().all(|node| nodes.contains(&node.name)), "{nodes}");
        Ok(())
    });
}
