//! gRPC clients that we did not write, and the command line on a terminal.

use std::fs;

use anyhow::{Context, Result};
use lapin::types::AMQPValue;
use quorate_tests::{Cluster, Launch, Outcome, TOKEN, eventually, table, tools};
use serde_json::{Value, json};

use crate::runner::shared;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// It learns the schemas by reflection.
async fn grpcurl(cluster: &Cluster, port: u16, method: &str, request: Value) -> Result<Outcome> {
    let (login, address) = (format!("authorization: Bearer {TOKEN}"), format!("127.0.0.1:{port}"));
    let flags = ["-plaintext", "-max-time", "30", "-H", &login, "-d", &request.to_string(), &address, method];
    cluster.tool(&tools::grpcurl()?).run(&flags).await
}

#[test]
fn grpcurl_starts_follows_and_lists_runs() {
    shared(async |cluster| {
        let call = async |cluster: &Cluster, method: &str, request| {
            grpcurl(cluster, cluster.coordinator_port, &format!("quorate.v1.CoordinatorService/{method}"), request)
                .await
        };
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 200, 100).await?;
        host.declare("expiring", table([("x-message-ttl", AMQPValue::LongInt(60_000))])).await?;
        let mut start = json!({"selection": {"vhosts": [host.name]}, "request_id": format!("start-{}", host.name)});
        call(cluster, "StartRun", start.clone()).await?.says("FailedPrecondition")?.says("message-ttl")?;

        start["options"] = json!({"accept": ["message-ttl"]});
        let id = call(cluster, "StartRun", start.clone()).await?.exited(0)?.json()?["runs"][0]["id"].clone();
        call(cluster, "WatchRun", json!({"run_id": id})).await?.exited(0)?.says("RUN_STATUS_COMPLETED")?;
        assert_eq!(call(cluster, "StartRun", start).await?.json()?["runs"][0]["id"], id);

        let first = call(cluster, "ListRunQueues", json!({"run_id": id, "page_size": 1})).await?.json()?;
        let next = json!({"run_id": id, "page_size": 1, "page_token": first["nextPageToken"]});
        let second = call(cluster, "ListRunQueues", next).await?.json()?;
        assert!(second["queues"][0]["name"].is_string() && second["nextPageToken"].is_null(), "{second}");
        assert_ne!(first["queues"][0]["name"], second["queues"][0]["name"]);

        for port in [cluster.coordinator_port, cluster.agent_ports[0]] {
            let anonymous = ["-plaintext", &format!("127.0.0.1:{port}"), "list"];
            cluster.tool(&tools::grpcurl()?).run(&anonymous).await?.exited(1)?.says("Unauthenticated")?;
        }
        host.expect("orders", "quorum", &orders).await
    });
}

#[test]
fn an_agent_is_not_serving_while_its_node_is_alarmed_or_down() {
    shared(async |cluster| {
        let becomes = async |cluster: &Cluster, port, status: &str| {
            let seen = eventually(status, async || {
                let health = grpcurl(cluster, port, "grpc.health.v1.Health/Check", json!({})).await?;
                health.says(&format!("\"{status}\""))
            });
            seen.await.map(drop)
        };
        let agent = cluster.agent_ports[2];
        becomes(cluster, cluster.coordinator_port, "SERVING").await?;
        becomes(cluster, agent, "SERVING").await?;
        let alarm = "{resource_limit, disk, node()}";
        cluster.nodes[2].eval(&format!("rabbit_alarm:set_alarm({{{alarm}, []}}).")).await?;
        becomes(cluster, agent, "NOT_SERVING").await?;
        cluster.quorate(&["nodes"]).await?.exited(3)?.says("disk")?;
        cluster.nodes[2].eval(&format!("rabbit_alarm:clear_alarm({alarm}).")).await?;
        becomes(cluster, agent, "SERVING").await?;
        cluster.nodes[2].process.kill();
        becomes(cluster, agent, "NOT_SERVING").await
    });
}

#[test]
fn the_fleet_example_checks_all_first_and_stops_at_a_failed_canary() {
    shared(async |cluster| {
        let python = cluster.tool(&tools::python()?).env("PYTHONPATH", cluster.directory().display());
        let proto = format!("{SOURCE}/proto");
        let schemas = fs::read_dir(format!("{proto}/quorate/v1"))?.map(|entry| Ok(entry?.path().display().to_string()));
        let schemas = schemas.collect::<Result<Vec<_>>>()?;
        let mut protoc = vec!["-m", "grpc_tools.protoc", "-I", &proto, "--python_out=.", "--grpc_python_out=."];
        protoc.extend(schemas.iter().map(String::as_str));
        python.run(&protoc).await?.exited(0)?;

        let host = cluster.vhost().await?;
        let orders = host.load("orders", 200, 100).await?;
        // Two names for one cluster stand for two clusters.
        let [canary, other] =
            ["127.0.0.1", "localhost"].map(|name| format!("http://{name}:{}", cluster.coordinator_port));
        let script = format!("{SOURCE}/deploy/fleet/fleet.py");
        let fleet =
            async |second: &str| python.run(&[&script, "--vhost", &host.name, "--soak", "0", &canary, second]).await;

        fleet(&format!("http://127.0.0.1:{}", cluster.free_port()?)).await?.exited(1)?.says("UNAVAILABLE")?;
        assert_eq!(host.queue("orders").await?["type"], "classic");

        cluster.relaunch(&Launch::new(), &Launch::new().failpoint("agent.swap.refuse", "return")).await?;
        let failed = fleet(&other).await?.exited(4)?;
        assert!(failed.stdout.lines().last().context("no output")?.starts_with(&canary), "{failed}");

        cluster.restore().await?;
        fleet(&other).await?.exited(0)?.says("completed: 1 queues")?.says("completed: 0 queues")?;
        host.expect("orders", "quorum", &orders).await
    });
}

/// Runs a command on a pseudo-terminal, types a line at it, and passes on its output and exit code.
const ON_A_TERMINAL: &str = "
import os, pty, sys
child, terminal = pty.fork()
if child == 0:
    os.execv(sys.argv[2], sys.argv[2:])
os.write(terminal, sys.argv[1].encode() + b'\\n')
try:
    while output := os.read(terminal, 65536):
        sys.stdout.buffer.write(output)
except OSError:
    pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
";

#[test]
fn on_a_terminal_migrate_asks_and_then_draws_bars() {
    shared(async |cluster| {
        cluster.relaunch(&Launch::new(), &Launch::new().failpoint("agent.refill.chunk", "sleep(300)")).await?;
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 4000, 1024).await?;
        let python = cluster.tool(&tools::python()?).env("TERM", "xterm").env("LANG", "C.UTF-8");
        let quorate = cluster.binaries.quorate.display().to_string();
        let answer =
            async |line| python.run(&["-c", ON_A_TERMINAL, line, &quorate, "migrate", "--vhost", &host.name]).await;

        answer("n").await?.exited(2)?.says("Ready to migrate 1 queue")?;
        cluster.quorate(&["migrate", "--vhost", &host.name]).await?.exited(2)?.says("--yes")?;
        assert_eq!(host.queue("orders").await?["type"], "classic");
        answer("y").await?.exited(0)?.says("█")?.says("messages/s, ETA")?.says("4,000 of 4,000 moved")?;
        host.expect("orders", "quorum", &orders).await
    });
}
