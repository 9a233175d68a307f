//! Other broker versions, cluster sizes and listeners.

use std::fs;

use anyhow::Result;
use quorate_proto::v1::{agent_service_client::AgentServiceClient, spool_service_client::SpoolServiceClient, *};
use quorate_tests::{Cluster, Launch, Shape, eventually};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::check::follow;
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

async fn an_operator_may_read_an_agent_but_not_command_it(cluster: &Cluster) -> Result<()> {
    let connection = cluster.connect(cluster.agent_ports[0])?;
    let (mut agent, mut spools) = (AgentServiceClient::new(connection.clone()), SpoolServiceClient::new(connection));
    agent.report(ReportRequest {}).await?;
    for refusal in [
        agent.lease(LeaseRequest::default()).await.err(),
        agent.change_fence(ChangeFenceRequest::default()).await.err(),
        agent.take_step(TakeStepRequest::default()).await.err(),
        agent.write_journal(WriteJournalRequest::default()).await.err(),
        agent.manage_snapshots(ManageSnapshotsRequest::default()).await.err(),
        agent.sweep(SweepRequest::default()).await.err(),
        spools.write_spool(futures::stream::empty()).await.err(),
        spools.read_spool(ReadSpoolRequest::default()).await.err(),
        spools.drop_spool(DropSpoolRequest::default()).await.err(),
    ] {
        assert!(refusal.as_ref().is_some_and(|it| it.message().contains("has the role operator")), "{refusal:?}");
    }
    Ok(())
}

async fn five_mirrors_become_five_replicas_by_the_remedy(cluster: &mut Cluster) -> Result<()> {
    let host = cluster.vhost().await?;
    host.load("orders", 10, 64).await?;
    let blocked = cluster.migrate(&host, &["--json"]).await?.exited(3)?.says("5 copies now, 3 afterwards")?.json()?;
    follow(cluster, blocked["plans"][0]["findings"][0]["remedy"].as_str().unwrap_or_default()).await?;
    cluster.migrate(&host, &[]).await?.exited(0)?;
    let members = format!(
        r#"{{ok, Queue}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<{:?}>>, queue, <<"orders">>)),
           length(element(2, ra:members(amqqueue:get_pid(Queue))))."#,
        host.name
    );
    assert_eq!(cluster.nodes[0].eval(&members).await?, "5");
    Ok(())
}

#[test]
#[ignore = "slow"]
fn with_agents_five_nodes_with_tls_throughout() {
    disposable(Shape { nodes: 5, tls: true, ..Shape::default() }, async |cluster| {
        an_operator_may_read_an_agent_but_not_command_it(cluster).await?;
        five_mirrors_become_five_replicas_by_the_remedy(cluster).await?;
        migrates_and_rolls_back(cluster).await
    });
}

#[test]
#[ignore = "another release"]
fn the_oldest_release_that_takes_the_probe() {
    disposable(Shape { version: Some("3.12.13"), ..Shape::default() }, migrates_and_rolls_back);
}

#[test]
#[ignore = "another release"]
fn with_agents_the_check_says_why_an_older_release_cannot_be_migrated() -> Result<()> {
    let (version, code) = ("3.10.8", "version-too-old");
    let shape = Shape { nodes: 1, version: Some(version), ..Shape::default() };
    Runtime::new()?.block_on(async {
        let mut cluster = Cluster::start_brokers(&BINARIES, &shape).await?;
        cluster.quorate_processes().try_for_each(|process| process.restart(&Launch::new()))?;
        eventually("the check to answer", async || cluster.quorate(&["check", "--vhost", "/"]).await?.exited(3))
            .await?
            .says(code)?
            .says(version)?;
        cluster.quorate(&["migrate", "--vhost", "/", "--yes"]).await?.exited(3).map(drop)
    })
}

#[test]
#[ignore = "slow"]
fn with_agents_a_broker_with_only_tls_listeners_a_path_prefix_and_an_odd_password() {
    disposable(Shape { nodes: 1, tls: true, ..Shape::default() }, async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 300, 256).await?;
        let (username, password) = ("mi/gr@tor", "p@ss/w:rd?#&%2F ü\"");
        cluster.management().put(&["users", username], json!({"password": password, "tags": "administrator"})).await?;
        host.admit(username).await?;

        let (amqps, https) = (cluster.free_port()?, cluster.nodes[0].ports.coordinators_management);
        let node = &mut cluster.nodes[0].process;
        let file = node.directory.join("rabbitmq.conf");
        let plain = fs::read_to_string(&file)?;
        let mut secure: String =
            plain.lines().filter(|line| !line.contains(".tcp.")).flat_map(|line| [line, "\n"]).collect();
        secure += &format!(
            "listeners.tcp = none\nmqtt.listeners.tcp = none\nstomp.listeners.tcp = none\n\
             listeners.ssl.1 = 127.0.0.1:{amqps}\nmanagement.path_prefix = /mq/admin\n"
        );
        node.terminate().await?;
        fs::write(&file, secure)?;
        node.restart(&Launch::new())?;
        cluster.nodes[0].ready().await?;

        let login = Launch::new().env("QUORATE_USERNAME", username).env("QUORATE_PASSWORD", password);
        let coordinator = login.clone().flag("--management-url", format!("https://localhost:{https}/mq/admin/"));
        let strangers = cluster.directory().join("strangers").display().to_string();
        cluster.quorate(&["certificates", "--out-dir", &strangers, "--for-viewer", "x"]).await?.exited(0)?;
        cluster.coordinator.restart(&coordinator.clone().flag("--management-ca-cert-file", strangers + "/ca.pem"))?;
        cluster.coordinator.logged("listening").await?;
        cluster.check(&host, &[]).await?.exited(1)?.says("certificate")?;
        cluster.relaunch(&coordinator, &login).await?;
        cluster.migrate(&host, &["--fence", "broker"]).await?.exited(0)?;

        cluster.nodes[0].process.terminate().await?;
        fs::write(&file, plain)?;
        cluster.restore_brokers().await?;
        host.expect("orders", "quorum", &orders).await
    });
}
