//! Other broker versions, cluster sizes and listeners.

use std::fs;

use anyhow::Result;
use quorate_tests::{Cluster, Launch, Shape, eventually};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::runner::{BINARIES, disposable};
use crate::support::STAGES;

async fn migrates_and_rolls_back(cluster: &mut Cluster) -> Result<()> {
    for staging in STAGES {
        let host = cluster.vhost().await?;
        let mut backlogs = Vec::new();
        for queue in (0..cluster.nodes.len()).map(|index| format!("queue-{index}")) {
            backlogs.push((host.load(&queue, 300, 256).await?, queue));
        }
        host.synchronised().await?;
        let topology = host.topology().await?;
        cluster.migrate(&host, &["--staging", staging]).await?.exited(0)?;
        let kind = if staging == "queue" { "classic" } else { "quorum" };
        if kind == "classic" {
            cluster.quorate(&["rollback", "--yes"]).await?.exited(0)?;
        }
        for (messages, queue) in &backlogs {
            host.expect(queue, kind, messages).await?;
        }
        host.expect_topology(&topology).await?;
    }
    Ok(())
}

#[test]
fn five_nodes() {
    disposable(Shape { nodes: 5, ..Shape::default() }, migrates_and_rolls_back);
}

#[test]
fn the_oldest_supported_release() {
    disposable(Shape { version: Some("3.12.13"), ..Shape::default() }, migrates_and_rolls_back);
}

#[test]
fn the_check_says_why_other_releases_cannot_be_migrated() -> Result<()> {
    for (version, code) in [("3.10.8", "version-too-old"), ("4.2.5", "version-too-new")] {
        let shape = Shape { nodes: 1, version: Some(version), ..Shape::default() };
        Runtime::new()?.block_on(async {
            let mut cluster = Cluster::start_brokers(&BINARIES, &shape).await?;
            cluster.quorate_processes().try_for_each(|process| process.restart(&Launch::new()))?;
            eventually("the check to answer", async || cluster.quorate(&["check", "--vhost", "/"]).await?.exited(3))
                .await?
                .says(code)?
                .says(version)?;
            cluster.quorate(&["migrate", "--vhost", "/", "--yes"]).await?.exited(3).map(drop)
        })?;
    }
    Ok(())
}

#[test]
fn a_broker_with_only_tls_listeners_a_path_prefix_and_an_odd_password() {
    disposable(Shape { nodes: 1, ..Shape::default() }, async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 300, 256).await?;
        let (username, password) = ("mi/gr@tor", "p@ss/w:rd?#&%2F ü\"");
        cluster.management().put(&["users", username], json!({"password": password, "tags": "administrator"})).await?;
        host.admit(username).await?;

        let keys = cluster.directory().display().to_string();
        cluster.quorate(&["certificates", "--out-dir", &keys, "--for-agent", "localhost"]).await?.exited(0)?;
        let (amqps, https) = (cluster.free_port()?, cluster.free_port()?);
        let node = &mut cluster.nodes[0].process;
        let file = node.directory.join("rabbitmq.conf");
        let plain = fs::read_to_string(&file)?;
        let mut secure: String =
            plain.lines().filter(|line| !line.contains(".tcp.")).flat_map(|line| [line, "\n"]).collect();
        secure += &format!(
            "listeners.tcp = none\nmqtt.listeners.tcp = none\nstomp.listeners.tcp = none\n\
             listeners.ssl.1 = 127.0.0.1:{amqps}\nmanagement.ssl.ip = 127.0.0.1\nmanagement.ssl.port = {https}\n\
             management.path_prefix = /mq/admin\n"
        );
        for section in ["ssl_options", "management.ssl"] {
            secure += &format!(
                "{section}.cacertfile = {keys}/ca.pem\n{section}.certfile = {keys}/agent-localhost.pem\n\
                 {section}.keyfile = {keys}/agent-localhost-key.pem\n"
            );
        }
        node.terminate().await?;
        fs::write(&file, secure)?;
        node.restart(&Launch::new())?;
        cluster.nodes[0].ready().await?;

        let login = Launch::new().env("QUORATE_USERNAME", username).env("QUORATE_PASSWORD", password);
        let untrusting = login.clone().flag("--management-url", format!("https://localhost:{https}/mq/admin/"));
        cluster.coordinator.restart(&untrusting.clone().env("SSL_CERT_DIR", "/nonexistent"))?;
        cluster.coordinator.logged("listening").await?;
        cluster.check(&host, &[]).await?.exited(1)?.says("certificate")?;
        cluster.relaunch(&untrusting.flag("--management-ca-cert-file", format!("{keys}/ca.pem")), &login).await?;
        cluster.migrate(&host, &["--fence", "broker"]).await?.exited(0)?;

        cluster.nodes[0].process.terminate().await?;
        fs::write(&file, plain)?;
        cluster.restore_brokers().await?;
        host.expect("orders", "quorum", &orders).await
    });
}
