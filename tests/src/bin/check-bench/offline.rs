//! Times the check of a large definitions file.

use std::time::Instant;

use anyhow::{Result, ensure};
use quorate_tests::Binaries;
use serde_json::{Value, json};
use tokio::process::Command;

pub async fn measure(binaries: &Binaries) -> Result<()> {
    for (queues, policies) in [(10_000, 200), (100_000, 2000)] {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(file.path(), export(queues, policies).to_string())?;
        let took = super::median(async || {
            let started = Instant::now();
            let mut check = Command::new(&binaries.quorate);
            let output = check.args(["check", "--json", "--definitions"]).arg(file.path()).output().await?;
            let took = started.elapsed();
            ensure!(output.status.code() == Some(3), "{}", String::from_utf8_lossy(&output.stderr));
            let totals = &serde_json::from_slice::<Value>(&output.stdout)?["plans"][0]["totals"];
            ensure!(totals["queues"] == queues && totals["ineligible"] == 0, "not every queue was planned: {totals}");
            Ok(took)
        });
        println!("offline, {queues} queues, {} bindings, {policies} policies: {:.2?}", 5 * queues, took.await?);
    }
    Ok(())
}

/// Each team has a policy and a topic exchange. Half of the policies dead-letter, and one in ten has a lookahead.
fn export(queues: usize, teams: usize) -> Value {
    let policy = |team: usize| {
        let pattern = match team % 10 {
            0 => format!(r"^(?!amq\.)team-{team}\."),
            1 => format!(r"team-{team}\.(queue|retry)-\d+$"),
            _ => format!(r"^team-{team}\..*"),
        };
        let mut keys = json!({"ha-mode": "exactly", "ha-params": 2});
        if team.is_multiple_of(2) {
            keys["dead-letter-exchange"] = json!(format!("team-{}", (team + 1) % teams));
        }
        json!({"vhost": "/", "name": format!("team-{team}"), "pattern": pattern, "apply-to": "queues",
               "priority": team % 5, "definition": keys})
    };
    let name = |queue: usize| format!("team-{}.queue-{queue}", queue % teams);
    let queue = |queue: usize| {
        let arguments = match queue % 7 {
            0 => json!({"x-message-ttl": 60_000, "x-dead-letter-exchange": "team-0",
                        "x-dead-letter-routing-key": format!("event.{queue}.0")}),
            1 => json!({"x-max-priority": 5, "x-queue-type": "classic"}),
            _ => json!({}),
        };
        json!({"vhost": "/", "name": name(queue), "durable": true, "auto_delete": false, "arguments": arguments})
    };
    let exchange = |team| json!({"vhost": "/", "name": format!("team-{team}"), "type": "topic", "durable": true});
    let binding = |number: usize| {
        let queue = number / 5;
        json!({"vhost": "/", "source": format!("team-{}", number % teams), "destination": name(queue),
               "destination_type": "queue", "routing_key": format!("event.{queue}.*"), "arguments": {}})
    };
    json!({
        "rabbit_version": "3.13.7",
        "vhosts": [{"name": "/"}],
        "policies": Value::from_iter((0..teams).map(policy)),
        "queues": Value::from_iter((0..queues).map(queue)),
        "exchanges": Value::from_iter((0..teams).map(exchange)),
        "bindings": Value::from_iter((0..5 * queues).map(binding)),
    })
}
