//! What the management API shows, held against what the agents see inside the broker.

use anyhow::{Context, Result, ensure};
use lapin::options::{BasicConsumeOptions, BasicQosOptions};
use lapin::types::{AMQPValue, DecimalValue};
use quorate_proto::v1::{CheckResponse, CheckStatus, Finding, ListNodesResponse, Plan, Severity, Verdict};
use quorate_tests::{Cli, Cluster, Shape, Vhost, backlog, eventually, table, text};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::runner::{BINARIES, shared};
use crate::support::protocols::Session;

/// The usual login lacks the impersonator tag, as on a hosted broker.
pub(super) const UNTAGGED: &str = "--accept=impersonator-needed";

async fn plan(cli: &Cli, host: &Vhost, options: &[&str]) -> Result<Plan> {
    let outcome = cli
        .run(&[&["check", "--json", UNTAGGED, "--staging", "queue", "--vhost", &host.name], options].concat())
        .await?;
    let plan = serde_json::from_value::<CheckResponse>(outcome.json()?)?.plans.pop().context("there is no plan")?;
    outcome.exited(if plan.ready { 0 } else { 3 }).map(|_| plan)
}

fn codes(plan: &Plan, severity: Severity) -> Vec<&str> {
    plan.findings.iter().filter(|finding| finding.severity() == severity).map(|finding| &*finding.code).collect()
}

fn unchecked(plan: &Plan) -> Vec<&str> {
    plan.checks.iter().filter(|check| check.status() == CheckStatus::Unchecked).map(|check| &*check.name).collect()
}

pub(super) fn alone(
    version: &'static str,
    configuration: &str,
    test: impl AsyncFnOnce(&Cluster) -> Result<()>,
) -> Result<()> {
    let shape = Shape { nodes: 1, version: Some(version), configuration: configuration.into(), ..Shape::default() };
    Runtime::new()?.block_on(async { test(&Cluster::start_brokers(&BINARIES, &shape).await?).await })
}

/// Queues that agents and the command judge alike, and `hashed`, `priced` and `brief`, which only agents can move.
async fn vary(cluster: &Cluster, host: &Vhost) -> Result<()> {
    host.policy(
        "capped",
        "^capped",
        "queues",
        1,
        json!({"ha-mode": "all", "ha-sync-mode": "automatic", "max-length": 50}),
    )
    .await?;
    host.policy("single", "^plain", "queues", 1, json!({"message-ttl": 600_000})).await?;
    let operator = json!({"pattern": "^capped|^done", "apply-to": "queues", "definition": {"max-length": 80}});
    host.management.put(&["operator-policies", &host.name, "ceiling"], operator).await?;
    for (queue, count) in [("orders", 40), ("capped", 5), ("plain", 3), ("read", 0), ("hashed", 0), ("priced", 0)] {
        host.load(queue, count, 100).await?;
    }
    for (queue, name, value) in [
        ("ranked", "x-max-priority", AMQPValue::ShortShortUInt(5)),
        ("lazy", "x-queue-mode", text("lazy")),
        ("brief", "x-expires", AMQPValue::LongInt(600_000)),
        ("done", "x-queue-type", text("quorum")),
        ("log", "x-queue-type", text("stream")),
    ] {
        host.declare(queue, table([(name, value)])).await?;
    }
    host.publish("", &backlog("done", 7, 100)).await?;
    let client = host.connect().await?;
    client.exchange("ring", "x-consistent-hash").await?;
    client.bind("hashed", "ring", "1", table([])).await?;
    let price = AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 150 });
    client.bind("priced", "amq.headers", "", table([("price", price)])).await?;
    client.bind("orders", "amq.headers", "", table([("size", AMQPValue::ShortInt(3))])).await?;
    client.close().await?;

    let near = cluster.plain_vhost(&format!("{}_a", host.name)).await?;
    near.declare("b", table([("x-queue-type", text("quorum"))])).await?;
    host.declare("a_b", table([])).await?;
    let uri = format!("amqp:///{}", near.name);
    let shovel = json!({"src-uri": uri, "src-queue": "b", "dest-uri": format!("amqp:///{}", host.name),
                        "dest-queue": "orders", "ack-mode": "no-ack"});
    host.management.put(&["parameters", "shovel", &near.name, "hasty"], json!({"value": shovel})).await?;
    host.synchronised().await
}

#[test]
fn the_plan_agrees_with_that_of_the_agents() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        vary(cluster, &host).await?;
        let client = host.connect().await?;
        client.channel.basic_qos(5, BasicQosOptions { global: true }).await?;
        let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
        let _consumer = client.channel.basic_consume("read".into(), "".into(), exclusive, table([])).await?;
        let topology = host.topology().await?;

        for options in [&[][..], &["--include-unmirrored"]] {
            let inside = plan(&cluster.cli(), &host, options).await?;
            eventually("the statistics to catch up", async || {
                let outside = plan(&cluster.broker_cli(), &host, options).await?;
                let (same, extra): (Vec<_>, Vec<_>) =
                    outside.findings.iter().partition(|it| inside.findings.contains(it));
                ensure!(same == Vec::from_iter(&inside.findings), "{:#?} and {:#?}", inside.findings, outside.findings);
                let extra = extra.iter().map(|Finding { code, samples, .. }| format!("{code} {}", samples[0].name));
                let extra: Vec<_> = extra.filter(|line| !line.ends_with(" plain")).collect();
                let expected =
                    ["not-amqp priced", "hash-ring hashed", "not-kept-alive brief", "impersonator-needed capped"];
                ensure!(extra == expected, "{extra:?}");

                let rows = |plan: &Plan| {
                    let rows = plan.queues.iter().filter(|queue| !["priced", "hashed"].contains(&&*queue.name));
                    let mut rows: Vec<_> =
                        rows.map(|it| (it.name.clone(), it.verdict(), it.messages, it.bytes)).collect();
                    rows.sort();
                    rows
                };
                ensure!(rows(&inside) == rows(&outside), "{:?} and {:?}", rows(&inside), rows(&outside));
                ensure!(inside.companion_policies == outside.companion_policies, "{}", outside.companion_policies);
                ensure!(inside.before_upgrade == outside.before_upgrade, "{:#?}", outside.before_upgrade);
                let never = ["boot_definitions", "interceptors", "static_shovels", "polling_and_requeuing"];
                ensure!(unchecked(&outside) == never, "{:#?}", outside.checks);
                Ok(())
            })
            .await?;
            let blockers = codes(&inside, Severity::Blocker);
            for code in ["fragile-link", "name-collision", "policy-change", "global-qos", "exclusive-consumer"] {
                ensure!(blockers.contains(&code), "{code} is not among {blockers:?}");
            }
        }
        host.expect_topology(&topology).await
    });
}

#[test]
fn bindings_keep_the_types_of_their_arguments() {
    shared(async |cluster| {
        use AMQPValue::*;
        let host = cluster.vhost().await?;
        let messages = host.load("orders", 3, 100).await?;
        let client = host.connect().await?;
        for (place, value) in [
            ShortShortInt(-3),
            ShortShortUInt(200),
            ShortInt(3),
            ShortUInt(3),
            LongInt(3),
            LongUInt(3),
            LongLongInt(-5_000_000_000),
            Float(0.1),
            Double(0.1),
            Timestamp(1_700_000_000),
            Boolean(false),
            Void,
            LongString(vec![0xff; 100].into()),
            ByteArray(b"bytes"[..].into()),
            FieldArray(vec![LongInt(1), text("ü")].into()),
            FieldTable(table([("inner", ShortInt(1)), ("empty", FieldTable(table([])))])),
        ]
        .into_iter()
        .enumerate()
        {
            let arguments = table([("x-match", text("any")), ("value", value), ("count", LongInt(1))]);
            client.bind("orders", "amq.headers", &format!("a/b {place}"), arguments).await?;
        }
        client.close().await?;
        host.synchronised().await?;
        let list = format!(r#"io:format("~w", [lists:sort(rabbit_binding:list(<<{:?}>>))])."#, host.name);
        let before = cluster.nodes[0].eval(&list).await?;

        cluster.broker_cli().run(&["migrate", "--yes", UNTAGGED, "--vhost", &host.name]).await?.exited(0)?;
        assert_eq!(cluster.nodes[0].eval(&list).await?, before);
        host.expect("orders", "quorum", &messages).await
    });
}

#[test]
fn a_login_with_too_few_rights_is_told_which_before_anything_is_touched() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("orders", 3, 100).await?;
        host.synchronised().await?;
        let topology = host.topology().await?;
        let cli = cluster.broker_cli().env("QUORATE_USERNAME", "tenant").env("QUORATE_PASSWORD", "tenant");
        let all = "administrator,impersonator";
        for (tags, rights, exit_code, missing) in [
            (all, None, 3, "no access to the virtual host"),
            (all, Some(["^orders", ".*", ".*"]), 3, "no configure permission on quorate.*"),
            (all, Some([".*", "^(?!amq)", ".*"]), 3, "no write permission on amq.default"),
            (all, Some([".*", ".*", "^(?!orders)"]), 3, "no read permission on orders"),
            ("administrator", Some([".*"; 3]), 3, "impersonator-needed"),
            ("monitoring,policymaker", Some([".*"; 3]), 3, "administrator"),
            ("management", Some([".*"; 3]), 1, "administrator tag"),
        ] {
            host.management.put(&["users", "tenant"], json!({"password": "tenant", "tags": tags})).await?;
            if let Some([configure, write, read]) = rights {
                let rights = json!({"configure": configure, "write": write, "read": read});
                host.management.put(&["permissions", &host.name, "tenant"], rights).await?;
            }
            let arguments = ["--json", "--vhost", &host.name];
            cli.run(&[&["check"], &arguments[..]].concat()).await?.says(missing)?.exited(exit_code)?;
            let refused = cli.run(&[&["migrate", "--yes"], &arguments[..]].concat()).await?.says(missing)?;
            ensure!(refused.code != Some(0) && host.queue("orders").await?["type"] == "classic", "{refused}");
            host.expect_topology(&topology).await?;
        }
        Ok(())
    });
}

#[test]
fn bindings_that_the_broker_cannot_list_are_named_as_the_cause() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("orders", 3, 100).await?;
        host.connect().await?.bind("orders", "amq.headers", "a~b", table([("size", AMQPValue::LongInt(3))])).await?;
        let refused = cluster.broker_cli().run(&["check", "--vhost", &host.name]).await?.exited(1)?;
        let refused = refused.says("a ~ in its key")?;
        ensure!(!refused.stderr.contains("cannot reach"), "{refused}");
        Ok(())
    });
}

#[test]
fn mirrors_count_as_synchronised_when_they_are_with_no_automatic_synchronisation() {
    shared(async |cluster| {
        let host = cluster.plain_vhost("manual").await?;
        host.load("lagging", 5, 64).await?;
        host.policy("ha", "", "queues", 0, json!({"ha-mode": "all"})).await?;
        host.declare("early", table([])).await?;
        eventually("only the queue with an older backlog to lag", async || {
            let plan = plan(&cluster.broker_cli(), &host, &[]).await?;
            let lagging = plan.findings.iter().filter(|finding| finding.code == "unsynchronised");
            let names: Vec<_> = lagging.flat_map(|finding| &finding.samples).map(|sample| &sample.name).collect();
            ensure!(names == ["lagging"], "{names:?} do");
            Ok(())
        })
        .await
    });
}

#[test]
fn a_stomp_client_whose_properties_the_broker_lists_twice_is_read_and_closed() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 5, 64).await?;
        let client = Session::stomp(&host, 1).await?;
        eventually("the client's statistics", async || {
            let listed = host.management.get(&["vhosts", &host.name, "connections"]).await?;
            ensure!(listed.to_string().contains("STOMP client"), "there are none");
            Ok(())
        })
        .await?;
        cluster.broker_cli().run(&["migrate", "--yes", UNTAGGED, "--vhost", &host.name]).await?.exited(0)?;
        client.closed().await?;
        host.expect("orders", "quorum", &orders).await
    });
}

#[test]
fn one_node_without_relaxed_checks_is_found() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        host.load("orders", 0, 0).await?;
        host.synchronised().await?;
        let set =
            |is_on: bool| format!("application:set_env(rabbit, quorum_relaxed_checks_on_redeclaration, {is_on}).");
        cluster.nodes[2].eval(&set(false)).await?;
        let plan = plan(&cluster.broker_cli(), &host, &[]).await?;
        cluster.nodes[2].eval(&set(true)).await?;
        assert_eq!(codes(&plan, Severity::Blocker), ["relaxed-checks-off"]);
        assert_eq!((plan.findings[0].count, &plan.findings[0].samples[0].name), (1, &cluster.nodes[2].name));
        assert_eq!(Vec::from_iter(host.queues().await?.into_keys()), ["orders"]);
        Ok(())
    });
}

#[test]
fn nodes_are_shown_and_a_queue_whose_node_is_down_is_not_taken_for_empty() {
    shared(async |cluster| {
        let host = cluster.plain_vhost("single-copies").await?;
        for queue in ["first", "second", "third"] {
            host.load(queue, 2, 100).await?;
        }
        let nodes = async |cli: Cli| {
            anyhow::Ok(serde_json::from_value::<ListNodesResponse>(cli.run(&["nodes", "--json"]).await?.json()?)?.nodes)
        };
        let facts = async |cli| {
            let facts = nodes(cli).await?.into_iter().map(|node| {
                let health = node.health.unwrap_or_default();
                let (path, limits) =
                    (health.data_disk.map(|disk| disk.path), (health.memory_limit, health.disk_free_limit));
                (node.name, node.ready, health.broker_version, path, limits, health.death_counts_restart)
            });
            anyhow::Ok(facts.collect::<Vec<_>>())
        };
        eventually("the nodes' statistics", async || {
            let (inside, outside) = (facts(cluster.cli()).await?, facts(cluster.broker_cli()).await?);
            ensure!(inside.len() == 3 && inside == outside, "{inside:?} and {outside:?}");
            Ok(())
        })
        .await?;

        cluster.nodes[2].ctl(&["stop"]).await?;
        cluster.nodes[2].process.exited().await?;
        let states: Vec<_> = nodes(cluster.broker_cli()).await?.iter().map(|node| (node.running, node.ready)).collect();
        assert_eq!(states, [(true, true), (true, true), (false, false)]);
        let plan = plan(&cluster.broker_cli(), &host, &["--include-unmirrored"]).await?;
        assert_eq!(codes(&plan, Severity::Blocker), ["node-down", "depth-unknown"]);
        let counts = |name| plan.queues.iter().find(|queue| queue.name == name).map(|queue| queue.messages);
        assert_eq!([counts("first"), counts("third")], [Some(Some(2)), Some(None)]);
        Ok(())
    });
}

#[test]
#[ignore = "another release"]
fn an_old_release_gets_a_full_check_and_companions_that_it_can_import() -> Result<()> {
    alone("3.10.8", "", async |cluster| {
        let host = cluster.plain_vhost("old").await?;
        host.policy("mirror", "^orders", "queues", 0, json!({"ha-mode": "all", "max-length": 50})).await?;
        host.load("orders", 5, 100).await?;
        let first = plan(&cluster.broker_cli(), &host, &[]).await?;
        assert_eq!(codes(&first, Severity::Blocker), ["version-too-old", "policy-change"]);
        assert_eq!((&*first.findings[0].samples[0].limit, first.queues[0].messages), ("3.11.16 to 4.2", Some(5)));

        host.management.post(&["definitions"], serde_json::from_str(&first.companion_policies)?).await?;
        let second = plan(&cluster.broker_cli(), &host, &[]).await?;
        assert_eq!(
            (codes(&second, Severity::Blocker), second.queues[0].verdict()),
            (vec!["version-too-old"], Verdict::Migrate)
        );
        assert_eq!(host.queue("orders").await?["policy"], "mirror");
        Ok(())
    })
}

#[test]
fn rabbitmq_4_without_statistics_says_what_is_unknown() -> Result<()> {
    alone("4.2.5", "management_agent.disable_metrics_collector = true", async |cluster| {
        let host = cluster.plain_vhost("new").await?;
        host.policy("capped", "^orders", "queues", 0, json!({"max-length": 50})).await?;
        let messages = host.load("orders", 5, 100).await?;
        host.declare("ranked", table([("x-max-priority", AMQPValue::LongInt(9))])).await?;
        let client = host.connect().await?;
        client.bind("orders", "amq.headers", "", table([("size", AMQPValue::ShortInt(3))])).await?;
        let cli = cluster.broker_cli();
        // Without statistics the broker lists no listeners.
        let amqp = &format!("--amqp-url=amqp://127.0.0.1:{}", host.ports[0].amqp);

        let plan = plan(&cli, &host, &[amqp]).await?;
        assert_eq!(codes(&plan, Severity::Blocker), ["two-priorities"]);
        assert_eq!(codes(&plan, Severity::Warning), ["gains-delivery-limit", "gains-priorities"]);
        assert_eq!((plan.queues[0].messages, plan.queues[0].bytes), (Some(5), None));
        for check in ["disk_space", "active_alarms", "memory_usage", "live_consumers", "message_size"] {
            ensure!(unchecked(&plan).contains(&check), "{:#?}", plan.checks);
        }
        let nodes = cli.run(&["nodes", amqp]).await?.exited(0)?.says("4.2.5")?;
        ensure!(!nodes.stdout.contains("0 B of"), "{nodes}");

        client.close().await?;
        let unaddressed = ["migrate", "--yes", UNTAGGED, "--skip-unsuitable", "--vhost", &host.name];
        cli.run(&unaddressed).await?.exited(1)?.says("shows no amqp listener: give --amqp-url")?;
        cli.run(&["migrate", "--yes", amqp, UNTAGGED, "--skip-unsuitable", "--vhost", &host.name]).await?.exited(0)?;
        assert_eq!(host.queue("orders").await?["type"], "quorum");
        cli.run(&["rollback", "--yes", amqp]).await?.exited(0)?;
        host.expect("orders", "classic", &messages).await
    })
}
