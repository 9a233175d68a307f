//! A run with nothing in its way, on the brokers that need it most.

use std::fs;

use anyhow::{Result, ensure};
use lapin::types::AMQPValue;
use quorate_tests::{Backlogs, Cli, Cluster, Launch, Message, Outcome, Shape, table, text};
use tokio::runtime::Runtime;

use super::scene::{self, Scene, ends_with};
use crate::runner::{BINARIES, shared};
use crate::support::STAGES;
use crate::support::faults::{ONE_OF_EACH, crash_at};

/// Runs a command that must succeed, and speak of nothing that is not there.
async fn succeeds(cli: &Cli, arguments: &[&str]) -> Result<Outcome> {
    let outcome = cli.run(arguments).await?.exited(0)?;
    let said = format!("{}{}", outcome.stdout, outcome.stderr);
    ensure!(!said.contains("coordinator") && !outcome.stderr.contains("INFO"), "{outcome}");
    Ok(outcome)
}

/// Adds bindings of other kinds, and messages that come by them.
async fn mix(backlogs: &mut Backlogs) -> Result<()> {
    let (client, backlog) = (backlogs.host.connect().await?, &mut backlogs.queues[0]);
    client.exchange("topics", "topic").await?;
    client.exchange("by-header", "headers").await?;
    client.bind(&backlog.queue, "topics", "orders.#", table([])).await?;
    client.bind(&backlog.queue, "by-header", "", table([("size", AMQPValue::LongInt(7)), ("kind", text("a"))])).await?;
    let headers =
        table([("size", AMQPValue::ShortInt(7)), ("nested", AMQPValue::FieldTable(table([("é", text(""))])))]);
    let mixed = [
        Message::new("orders.empty", ""),
        Message::new("orders.large", vec![7; 700_000]),
        Message::new("orders.transient", "t").with(|it| it.with_delivery_mode(1).with_reply_to("answers".into())),
        Message::new("orders", "h").with(|it| it.with_headers(headers).with_timestamp(17).with_app_id("shop".into())),
    ];
    client.publish("topics", &mixed).await?;
    backlog.messages.extend(mixed);
    client.close().await
}

async fn migrates_with_either_stage_and_rolls_back(cluster: &Cluster, hosts: [Backlogs; 2]) -> Result<()> {
    let cli = scene::cli(cluster);
    for (staging, mut backlogs) in STAGES.into_iter().zip(hosts) {
        mix(&mut backlogs).await?;
        let scene = Scene::of(backlogs).await?;
        let host = &scene.backlogs.host;
        succeeds(&cli, &["check", "--vhost", &host.name, "--staging", staging]).await?;
        scene.expect_tidy().await?;
        let client = host.connect().await?;

        succeeds(&cli, &["migrate", "--vhost", &host.name, "--yes", "--staging", staging]).await?;
        client.disconnected().await?;
        assert_eq!(scene.backlogs.count("quorum").await?, scene.backlogs.queues.len());
        let run = succeeds(&cli, &["status", "--json"]).await?.json()?;
        let id = run["id"].as_str().unwrap_or_default();
        succeeds(&cli, &["list"]).await?.says(id)?;
        let parameters = cluster.management().list(&["global-parameters"]).await?;
        assert_eq!(parameters.iter().filter(|parameter| parameter["name"].to_string().contains(id)).count(), 1);
        if staging == "spool" {
            assert_eq!(fs::read_dir(cluster.directory().join("command/spool"))?.count(), 0);
            scene.expect("quorum").await?;
        } else {
            succeeds(&cli, &["rollback", "--yes"]).await?;
            scene.expect("classic").await?;
        }
    }
    Ok(())
}

#[test]
fn a_host_is_migrated_with_either_stage_and_rolled_back() {
    shared(async |cluster| {
        succeeds(&cluster.broker_cli(), &["nodes"]).await?.says(&cluster.nodes[2].name)?;
        let first = Backlogs::load(cluster.vhost().await?, &ONE_OF_EACH).await?;
        let second = Backlogs::load(cluster.vhost().await?, &ONE_OF_EACH).await?;
        migrates_with_either_stage_and_rolls_back(cluster, [first, second]).await
    });
}

#[test]
fn rabbitmq_4_is_migrated_also_after_a_crash_and_keeps_the_contract() -> Result<()> {
    let shape = Shape { version: Some("4.2.5"), ..Shape::default() };
    Runtime::new()?.block_on(async {
        let mut cluster = Cluster::start_brokers(&BINARIES, &shape).await?;
        let load = async |name| Backlogs::load(cluster.plain_vhost(name).await?, &ONE_OF_EACH).await;
        for (name, failpoint) in [("draining", "agent.drain.acknowledged"), ("refilling", "agent.refill.chunk")] {
            let scene = Scene::of(load(name).await?).await?;
            ends_with(&mut scene.migrate(&cluster, &[], &crash_at(Launch::new(), failpoint))?, None).await?;
            ends_with(&mut scene.start(&cluster, "second", &["resume"], &Launch::new())?, Some(0)).await?;
            scene.expect("quorum").await?;
        }
        migrates_with_either_stage_and_rolls_back(&cluster, [load("spooled").await?, load("queued").await?]).await?;
        super::contract::is_kept(&mut cluster).await
    })
}

#[test]
fn a_broker_with_only_tls_listeners_client_certificates_and_a_path_prefix() -> Result<()> {
    let shape = Shape { nodes: 1, tls: true, ..Shape::default() };
    Runtime::new()?.block_on(async {
        let mut cluster = Cluster::start_brokers(&BINARIES, &shape).await?;
        let scene = Scene::load(&mut cluster, &ONE_OF_EACH).await?;
        let (amqps, https) = (cluster.free_port()?, cluster.nodes[0].ports.coordinators_management);
        let node = &mut cluster.nodes[0].process;
        let file = node.directory.join("rabbitmq.conf");
        let plain = fs::read_to_string(&file)?;
        let mut secure: String =
            plain.lines().filter(|line| !line.contains(".tcp.")).flat_map(|line| [line, "\n"]).collect();
        secure += &format!(
            "listeners.tcp = none\nmqtt.listeners.tcp = none\nstomp.listeners.tcp = none\n\
             listeners.ssl.1 = 127.0.0.1:{amqps}\nmanagement.path_prefix = /mq/admin\n\
             ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = true\n"
        );
        node.terminate().await?;
        fs::write(&file, secure)?;
        node.restart(&Launch::new())?;
        cluster.nodes[0].ready().await?;

        let pem = |stem: &str| format!("{}/tls/{stem}.pem", cluster.directory().display());
        let migrate = ["migrate", "--vhost", &scene.backlogs.host.name, "--yes"];
        let cli = scene::cli(&cluster).env("QUORATE_BROKER", format!("https://localhost:{https}/mq/admin/"));
        cli.run(&migrate).await?.exited(1)?.says("certificate")?;
        let cli = cli.env("QUORATE_TLS_CA_CERT_FILE", pem("ca"));
        cli.run(&migrate).await?.exited(1)?;
        let cli = cli.env("QUORATE_TLS_CERT_FILE", pem("operator-localhost"));
        succeeds(&cli.env("QUORATE_TLS_KEY_FILE", pem("operator-localhost-key")), &migrate).await?;

        cluster.nodes[0].process.terminate().await?;
        fs::write(&file, plain)?;
        cluster.restore_brokers().await?;
        scene.expect("quorum").await
    })
}
