//! The plugin's HTTP routes, who may use them, and the metrics.

use anyhow::{Context, Result};
use lapin::types::AMQPValue;
use quorate_tests::{Cluster, Launch, PASSWORD, TOKEN, USERNAME, eventually, table, tools};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::runner::shared;

const READ_ONLY: &str = "dashboard-token";

fn request(method: Method, port: u16, path: &str) -> Result<RequestBuilder> {
    Ok(quorate_tests::loopback_http().build()?.request(method, format!("http://127.0.0.1:{port}{path}")))
}

fn plugin(cluster: &Cluster, method: Method, route: &str) -> Result<RequestBuilder> {
    request(method, cluster.coordinator_port, &format!("/api/queue-migration/{route}"))
}

/// A route's JSON, for an administrator.
async fn call(cluster: &Cluster, method: Method, route: &str, body: &str, status: u16) -> Result<Value> {
    let request = plugin(cluster, method, route)?.basic_auth(USERNAME, Some(PASSWORD));
    let reply = request.body(body.to_owned()).send().await?;
    let (actual, reply) = (reply.status(), reply.json::<Value>().await?);
    assert_eq!(actual, status, "{route}: {reply}");
    Ok(reply)
}

async fn add_user(cluster: &Cluster, name: &str, tags: &str) -> Result<()> {
    cluster.management().put(&["users", name], json!({"password": name, "tags": tags})).await
}

#[test]
fn a_script_for_the_plugin_needs_only_a_new_port() {
    shared(async |cluster| {
        add_user(cluster, "guest", "administrator").await?;
        let url = format!("http://localhost:{}/api/queue-migration/check/%2F", cluster.coordinator_port);
        let guide =
            cluster.tool(&tools::on_path("curl")?).run(&["-u", "guest:guest", "-X", "POST", &url]).await?.json()?;
        assert_eq!((&guide["vhost"], &guide["overall_ready"]), (&json!("/"), &json!(true)), "{guide}");
        let checks = guide["system_checks"]["checks"].as_array().context("no checks")?;
        let wanted = "relaxed_checks_setting leader_balance queue_synchronization queue_suitability disk_space \
                      active_alarms memory_usage snapshot_not_in_progress";
        for name in wanted.split(' ') {
            assert!(checks.iter().any(|check| check["check_type"] == name && check["status"] == "passed"), "{name}");
        }
        assert_eq!(guide["system_checks"]["all_passed"], true, "{guide}");

        let host = cluster.plain_vhost("/shop & ü").await?;
        let path = "%2Fshop%20%26%20%C3%BC";
        host.mirror(".*").await?;
        let orders = host.load("orders", 500, 100).await?;
        host.declare("expiring", table([("x-message-ttl", AMQPValue::LongInt(60_000))])).await?;
        let checked = call(cluster, Method::POST, &format!("check/{path}"), "", 200).await?;
        let summary =
            json!({"total_queues": 2, "compatible_queues": 1, "unsuitable_queues": 1, "compatibility_percentage": 50});
        assert_eq!((&checked["overall_ready"], &checked["queue_checks"]["summary"]), (&json!(false), &summary));
        assert_eq!(checked["queue_checks"]["results"][0]["issues"][0]["type"], "message_ttl");
        let all = call(cluster, Method::POST, "check/all", r#"{"allow_message_ttl": true}"#, 200).await?;
        let hosts = all["vhost_results"].as_array().context("no results")?;
        assert!(hosts.len() == 2 && hosts.iter().all(|host| host["overall_ready"] == true), "{all}");

        let start = format!("start/{path}");
        for (body, cause) in [("", "message-ttl"), (r#"{"tolerance": 101}"#, "tolerance"), ("{", "JSON")] {
            let refusal = call(cluster, Method::POST, &start, body, 400).await?;
            assert!(refusal["error"] == "bad_request" && refusal["reason"].to_string().contains(cause), "{refusal}");
        }
        let started = call(cluster, Method::POST, &start, r#"{"skip_unsuitable_queues": true}"#, 200).await?;
        let id = started["migration_id"].as_str().context("no id")?;
        cluster.quorate(&["status", id, "--wait"]).await?.exited(0)?.says("start by RabbitMQ user operator")?;

        let status = call(cluster, Method::GET, &format!("status/{id}"), "", 200).await?;
        let migration = &status["migration"];
        let facts = ["status", "completed_queues", "skipped_queues", "progress_percentage", "tolerance", "error"];
        assert_eq!(json!(facts.map(|name| &migration[name])), json!(["completed", 1, 1, 100, null, null]));
        assert_eq!(migration["completed_at"].as_str().map(str::len), Some("YYYY-MM-DD HH:MM:SS".len()));
        let [moved, skipped] = [&status["queues"][0], &status["queues"][1]];
        assert_eq!(moved["resource"], json!({"name": "orders", "vhost": host.name}));
        assert_eq!((&moved["migrated_messages"], &skipped["status"]), (&json!(500), &json!("skipped")));
        let listed = call(cluster, Method::GET, "status", "", 200).await?;
        assert_eq!((&listed["status"], &listed["migrations"][0]), (&json!("not_running"), migration));
        for (method, route) in
            [(Method::GET, "status/x"), (Method::POST, "interrupt/x"), (Method::GET, "rollback-pending")]
        {
            assert!(call(cluster, method, route, "", 404).await?["error"].is_string());
        }
        host.expect("orders", "quorum", &orders).await?;
        host.expect("expiring", "classic", &[]).await
    });
}

#[test]
fn only_an_administrator_or_an_operator_can_start_a_run() {
    shared(async |cluster| {
        cluster.relaunch(&Launch::new().env("QUORATE_READ_ONLY_TOKEN", READ_ONLY), &Launch::new()).await?;
        add_user(cluster, "guest", "administrator").await?;
        add_user(cluster, "watcher", "monitoring").await?;
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 10, 10).await?;
        let start = || plugin(cluster, Method::POST, &format!("start/{}", host.name));
        let start_as = |user, password| anyhow::Ok(start()?.basic_auth(user, Some(password)));
        for (who, request, status) in [
            ("nobody", start()?, 401),
            ("a wrong password", start_as(USERNAME, "wrong")?, 401),
            ("a wrong token", start()?.bearer_auth("wrong"), 401),
            ("no administrator", start_as("watcher", "watcher")?, 401),
            ("a dashboard", start()?.bearer_auth(READ_ONLY), 403),
            ("guest through a proxy", start_as("guest", "guest")?.header("x-forwarded-for", "192.0.2.1"), 401),
            ("guest under another name", start_as("guest", "guest")?.header("host", "other.example"), 401),
            ("another site", start_as(USERNAME, PASSWORD)?.header("sec-fetch-site", "cross-site"), 403),
            ("another origin", start_as(USERNAME, PASSWORD)?.header("origin", "http://127.0.0.1:1"), 403),
            ("too much", start()?.bearer_auth(TOKEN).body(" ".repeat((4 << 20) + 1)), 413),
        ] {
            assert_eq!(request.send().await?.status(), status, "{who}");
        }
        let status = || plugin(cluster, Method::GET, "status");
        for reader in [status()?.bearer_auth(READ_ONLY), status()?.basic_auth(USERNAME, Some(PASSWORD))] {
            assert_eq!(reader.header("x-forwarded-for", "192.0.2.1").send().await?.status(), 200);
        }
        let dashboard = cluster.cli().env("QUORATE_TOKEN", READ_ONLY);
        dashboard.run(&["check", "--vhost", &host.name]).await?.exited(0)?;
        for command in
            [&["migrate", "--vhost", &host.name, "--yes"][..], &["interrupt"], &["resume"], &["rollback", "-y"]]
        {
            dashboard.run(command).await?.exited(1)?.says("has the role viewer")?;
        }
        host.expect("orders", "classic", &orders).await
    });
}

#[test]
fn metrics_show_a_fence_until_the_run_is_interrupted() {
    shared(async |cluster| {
        let agents = Launch::new().env("QUORATE_READ_ONLY_TOKEN", READ_ONLY).env("QUORATE_LOG_FORMAT", "json");
        cluster.relaunch(&agents, &agents.clone().failpoint("agent.swap.deleted", "sleep(3000)")).await?;
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 100, 100).await?;
        let started = call(cluster, Method::POST, &format!("start/{}", host.name), "", 200).await?;
        let id = started["migration_id"].as_str().context("no id")?;
        let gauges =
            [(cluster.coordinator_port, "quorate_run_fenced"), (cluster.agent_ports[2], "quorate_agent_fenced")];
        let expect_fence = async |value: u8| {
            for (port, name) in gauges {
                let line = format!("{name}{{vhost=\"{}\",run=\"{id}\"}} {value}", host.name);
                let shown = eventually(&line, async || {
                    let page =
                        request(Method::GET, port, "/metrics")?.bearer_auth(READ_ONLY).send().await?.text().await?;
                    page.contains(&line).then_some(()).context(page)
                });
                shown.await?;
                assert_eq!(request(Method::GET, port, "/metrics")?.send().await?.status(), 401);
            }
            anyhow::Ok(())
        };
        cluster.run_when(&host, "drain", |run| run.counts.is_some_and(|counts| counts.drained_messages > 0)).await?;
        expect_fence(1).await?;
        assert_eq!(call(cluster, Method::GET, "status", "", 200).await?["status"], "in_progress");
        let interrupted = call(cluster, Method::POST, &format!("interrupt/{id}"), "", 200).await?;
        assert_eq!(interrupted, json!({"interrupted": true, "migration_id": id}));
        cluster.quorate(&["status", "--wait"]).await?.says("interrupt by RabbitMQ user operator")?;
        expect_fence(0).await?;

        let log: Vec<Value> = cluster.coordinator.log().lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        assert!(log.iter().any(|line| line["run"] == id && line["queue"] == "orders"), "{log:?}");
        host.expect("orders", "quorum", &orders).await
    });
}
