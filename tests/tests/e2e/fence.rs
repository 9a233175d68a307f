//! Who is kept out during a run, and who is left alone.

use std::convert::Infallible;

use anyhow::{Result, ensure};
use quorate_proto::v1::RunStatus;
use quorate_tests::{Client, Launch, Message, Vhost, table};

use crate::runner::shared;
use crate::support::faults::{
    ONE_OF_EACH, WITHIN_BUDGET, arm_one, completes, crash_at, ends, load, slow_at, small_budget, start,
};
use crate::support::protocols::Session;
use crate::support::raw::RawClient;

/// A client of each protocol, each on another node.
async fn connect_all(host: &Vhost) -> Result<(Client, Session, Session)> {
    Ok((host.connect_to(0).await?, Session::mqtt(host, 1, None).await?, Session::stomp(host, 2).await?))
}

async fn expect_admitted(host: &Vhost, admitted: bool) -> Result<()> {
    for node in 0..host.ports.len() {
        let found = [
            RawClient::connect(host, node).await.is_ok(),
            Session::mqtt(host, node, None).await.is_ok(),
            Session::stomp(host, node).await.is_ok(),
        ];
        ensure!(found == [admitted; 3], "node {node} admits AMQP, MQTT and STOMP to {}: {found:?}", host.name);
    }
    Ok(())
}

/// Connects and talks again and again, on every node, until that fails.
async fn keep_using(host: &Vhost) -> Result<Infallible> {
    let client = host.connect().await?;
    client.declare("ping", table([])).await?;
    loop {
        client.publish("", &[Message::new("ping", "")]).await?;
        client.next("ping").await?.ack(Default::default()).await?;
        expect_admitted(host, true).await?;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
}

#[test]
fn another_host_is_never_disturbed() {
    shared(async |cluster| {
        let backlogs = load(cluster, &ONE_OF_EACH).await?;
        let other = cluster.vhost().await?;
        let untouched = other.load("orders", 10, 64).await?;
        tokio::select! {
            outcome = cluster.migrate(&backlogs.host, &[]) => outcome?.exited(0)?,
            Err(error) = keep_using(&other) => return Err(error),
        };
        other.expect("orders", "classic", &untouched).await?;
        backlogs.expect("quorum").await
    });
}

#[test]
fn with_agents_the_broker_fence_closes_every_client_and_lets_all_back_in() {
    shared(async |cluster| {
        let refusing = Launch::new().failpoint("agent.swap.refuse", "return");
        for (agents, status, kind) in
            [(Launch::new(), RunStatus::Completed, "quorum"), (refusing, RunStatus::Failed, "classic")]
        {
            // While the coordinator is down, the run stays where it is.
            cluster.relaunch(&crash_at(Launch::new(), "coordinator.planned"), &agents).await?;
            let backlogs = load(cluster, &[WITHIN_BUDGET]).await?;
            let other = cluster.vhost().await?;
            let hosts = [&backlogs.host, &other];
            let clients = [connect_all(hosts[0]).await?, connect_all(hosts[1]).await?];

            start(cluster, &backlogs.host, &["--fence", "broker"]).await?;
            cluster.coordinator.exited().await?;
            for (amqp, mqtt, stomp) in clients {
                tokio::try_join!(amqp.disconnected(), mqtt.closed(), stomp.closed())?;
            }
            for host in hosts {
                expect_admitted(host, false).await?;
            }
            for node in &cluster.nodes {
                node.management.get(&["overview"]).await?;
            }

            ends(cluster, &backlogs.host, status).await?;
            for host in hosts {
                expect_admitted(host, true).await?;
            }
            backlogs.expect(kind).await?;
        }
        Ok(())
    });
}

#[test]
fn mqtt_and_stomp_clients_are_closed_and_a_will_is_kept() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let messages = host.load("wills", 10, 64).await?;
        host.connect().await?.bind("wills", "amq.topic", "gone.*", table([])).await?;
        let mqtt = Session::mqtt(&host, 1, Some(("gone/sensor", "farewell"))).await?;
        let stomp = Session::stomp(&host, 2).await?;
        cluster.migrate(&host, &[]).await?.exited(0)?;

        tokio::try_join!(mqtt.closed(), stomp.closed())?;
        expect_admitted(&host, true).await?;
        assert_eq!(host.queue("wills").await?["type"], "quorum");
        let found = host.take_all("wills").await?;
        quorate_tests::ensure_same(&messages, &found[..found.len().min(messages.len())])?;
        let wills: Vec<_> = found[messages.len()..].iter().map(|will| (&*will.routing_key, &*will.body)).collect();
        assert_eq!(wills, [("gone.sensor", &b"farewell"[..])]);
        Ok(())
    });
}

/// Tries every node in a tight loop, and returns once one lets it in.
async fn break_in(host: &Vhost) {
    for node in (0..host.ports.len()).cycle() {
        if RawClient::connect(host, node).await.is_ok() {
            return;
        }
    }
}

#[test]
fn with_agents_no_client_gets_in_while_an_agent_comes_back_through_the_fence() {
    shared(async |cluster| {
        // The run cannot reopen before this test has restarted its coordinator.
        let coordinator = crash_at(small_budget(), "coordinator.verified");
        let agents = crash_at(Launch::new(), "agent.drain.chunk");
        let other = cluster.vhost().await?;
        arm_one(cluster, &coordinator, 1, &agents).await?;
        let backlogs = load(cluster, &ONE_OF_EACH).await?;
        start(cluster, &backlogs.host, &[]).await?;
        cluster.agents[1].exited().await?;

        let recovery = async {
            cluster.agents[1].restart(&crash_at(Launch::new(), "agent.channel.opening"))?;
            cluster.agents[1].reached("agent.channel.opening", 1).await?;
            cluster.agents[1].exited().await?;
            expect_admitted(&other, true).await?;
            expect_admitted(&backlogs.host, false).await?;

            cluster.agents[1].restart(&slow_at(Launch::new(), "agent.channel.opening", 200))?;
            cluster.coordinator.reached("coordinator.verified", 1).await
        };
        tokio::select! {
            recovered = recovery => recovered?,
            () = break_in(&backlogs.host) => panic!("a client got through the fence"),
        }
        completes(cluster, &backlogs).await?;
        expect_admitted(&backlogs.host, true).await
    });
}
