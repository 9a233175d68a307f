//! Snapshots by EBS, against moto on loopback, and by command.

use std::fs;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use quorate_proto::v1::agent_service_client::AgentServiceClient;
use quorate_proto::v1::{ManageSnapshotsRequest, SnapshotKind};
use quorate_service::transport::SecurityArgs;
use quorate_tests::{Launch, PASSWORD, eventually, tools};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::runner::{BINARIES, shared};

/// Moto does not check signatures, but tells services apart by them.
const SIGNED: &str = "AWS4-HMAC-SHA256 Credential=test/20250101/eu-west-1/ec2/aws4_request, Signature=0";

async fn ec2(url: &str, parameters: &[(&str, &str)]) -> Result<String> {
    let request = quorate_tests::loopback_http().build()?.post(url).header("authorization", SIGNED);
    Ok(request
        .form(&[&[("Version", "2016-11-15")], parameters].concat())
        .send()
        .await?
        .error_for_status()?
        .text()
        .await?)
}

fn elements(xml: &str, name: &str) -> Vec<String> {
    xml.split(&format!("<{name}>")).skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.to_owned())).collect()
}

#[test]
fn each_volume_is_snapshotted_once_and_kept_only_on_request() {
    shared(async |cluster| {
        let port = cluster.free_port()?;
        let url = format!("http://127.0.0.1:{port}");
        let flags = Launch::new().flag("-m", "moto.server").flag("--host", "127.0.0.1").flag("--port", port);
        let moto = cluster.tool(&tools::python()?).env("AWS_EC2_METADATA_DISABLED", true);
        let _moto = cluster.start_tool("moto", moto.env("MOTO_EC2_LOAD_DEFAULT_AMIS", false), flags)?;
        let mut volumes = Vec::new();
        for agent in &mut cluster.agents {
            let create = [("Action", "CreateVolume"), ("Size", "1"), ("AvailabilityZone", "eu-west-1a")];
            let created = eventually("moto to answer", async || ec2(&url, &create).await).await?;
            let volume = elements(&created, "volumeId").pop().context("moto made no volume")?;
            let login = Launch::new().env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
            let place = login.env("AWS_EC2_METADATA_DISABLED", true).flag("--ebs-endpoint", &url);
            agent.restart(&place.flag("--ebs-region", "eu-west-1").flag("--ebs-volume", &volume))?;
            volumes.push(volume);
        }
        cluster.ready().await?;
        volumes.sort();
        let snapshots = async || ec2(&url, &[("Action", "DescribeSnapshots"), ("Owner.1", "self")]).await;

        let host = cluster.vhost().await?;
        let first = host.load("first", 100, 100).await?;
        let deleted = cluster.migrate(&host, &["--snapshot", "ebs", "--json"]).await?.exited(0)?.json()?;
        assert_eq!(deleted["runs"][0]["snapshots"].as_array().map(Vec::len), Some(3));
        assert_eq!(elements(&snapshots().await?, "snapshotId"), [""; 0]);

        let second = host.load("second", 100, 100).await?;
        let kept = cluster.migrate(&host, &["--snapshot", "ebs", "--keep-snapshots"]).await?.exited(0)?;
        let listing = snapshots().await?;
        let mut snapshotted = elements(&listing, "volumeId");
        snapshotted.sort();
        assert_eq!(snapshotted, volumes);
        assert!(elements(&listing, "snapshotId").iter().all(|id| kept.stdout.contains(id)), "{kept}");
        host.expect("first", "quorum", &first).await?;
        host.expect("second", "quorum", &second).await
    });
}

#[test]
fn a_snapshot_by_command_is_taken_behind_the_fence_and_its_failure_changes_nothing() {
    shared(async |cluster| {
        let host = cluster.vhost().await?;
        let orders = host.load("orders", 100, 100).await?;
        let snapshot = ["--snapshot", "command"];
        cluster.migrate(&host, &snapshot).await?.exited(3)?.says("snapshot-not-configured")?;

        let directory = cluster.directory().join("snapshots");
        fs::create_dir(&directory)?;
        let take = r#"cd "$PLACE"; [ ! -e broken ] || { echo "pool is full" >&2; exit 1; }
                      { rabbitmqctl list_vhost_limits -p "$HOST"; env; } > "$SNAPSHOT_NODE"; echo "$SNAPSHOT_NODE""#;
        let agents = Launch::new()
            .env("PLACE", directory.display())
            .env("HOST", &host.name)
            .flag("--snapshot-command", take)
            .flag("--snapshot-delete-command", r#"cd "$PLACE"; mv "$SNAPSHOT_ID" "deleted-$SNAPSHOT_ID""#)
            .flag("--snapshot-pending-command", r#"[ ! -e "$PLACE/busy" ] || echo slow-snapshot"#);
        cluster.relaunch(&Launch::new(), &agents).await?;

        for (condition, code, cause) in [("busy", 3, "slow-snapshot"), ("broken", 4, "pool is full")] {
            fs::write(directory.join(condition), "")?;
            cluster.migrate(&host, &snapshot).await?.exited(code)?.says(cause)?;
            fs::remove_file(directory.join(condition))?;
            assert!(host.queue("orders").await?["type"] == "classic" && !host.is_fenced().await?);
        }

        cluster.migrate(&host, &snapshot).await?.exited(0)?;
        for node in &cluster.nodes {
            let seen = fs::read_to_string(directory.join(format!("deleted-{}", node.name)))?;
            assert!(seen.contains("max-connections") && !seen.contains(PASSWORD), "{seen}");
        }
        host.expect("orders", "quorum", &orders).await
    });
}

/// Plays a source of credentials, or a proxy that forwards nothing. It keeps the first line of each request.
async fn mock() -> Result<(String, Arc<Mutex<Vec<String>>>)> {
    const CREDENTIALS: &str = r#"{"Code": "Success", "AccessKeyId": "test", "SecretAccessKey": "test",
        "Token": "test", "Expiration": "2099-01-01T00:00:00Z"}"#;
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(Mutex::new(Vec::new())));
    let (url, seen) = (format!("http://{}", listener.local_addr()?), requests.clone());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut stream).lines();
            let Ok(Some(first)) = lines.next_line().await else { continue };
            while lines.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
            let status = if first.starts_with("CONNECT") { "403 Forbidden" } else { "200 OK" };
            let body = if first.contains("/role ") { CREDENTIALS } else { "role" };
            seen.lock().unwrap_or_else(PoisonError::into_inner).push(first);
            let reply =
                format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            let _ = stream.write_all(reply.as_bytes()).await;
        }
    });
    Ok((url, requests))
}

#[tokio::test]
async fn credentials_never_pass_through_a_proxy_though_calls_to_ec2_do() -> Result<()> {
    for is_container in [false, true] {
        let ((source, asked), (proxy, forwarded)) = (mock().await?, mock().await?);
        let state = tempfile::tempdir()?;
        let mut command = Command::new(&BINARIES.agent);
        command.env_clear().env("HOME", state.path()).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &source);
        command.envs(["QUORATE_TOKEN", "QUORATE_USERNAME", "QUORATE_PASSWORD"].map(|name| (name, "test")));
        command.envs(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, &proxy)));
        if is_container {
            command.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{source}/role"));
            command.env("AWS_EC2_METADATA_DISABLED", "true");
        }
        // It needs no node for this. The endpoint's name is reserved, and only the mock proxy ever sees it.
        command.args(["--listen", "127.0.0.1:0", "--rabbitmqctl", "/bin/false", "--state-dir"]).arg(state.path());
        command.args(["--ebs-volume", "vol-1", "--ebs-region", "eu-west-1", "--ebs-endpoint", "https://ec2.invalid"]);
        let log = state.path().join("log");
        let _agent = command.stdout(Stdio::null()).stderr(fs::File::create(&log)?).kill_on_drop(true).spawn()?;
        let port = eventually("the agent to listen", async || {
            let log = fs::read_to_string(&log)?;
            let after = log.split_once("127.0.0.1:").with_context(|| log.clone())?.1;
            Ok(after.split_once(|c: char| !c.is_ascii_digit()).context("half a line")?.0.to_owned())
        });
        let security = SecurityArgs { token: Some("test".into()), ..SecurityArgs::default() }.load()?;
        let mut agent = AgentServiceClient::new(security.connect(&format!("http://127.0.0.1:{}", port.await?))?);
        let request = ManageSnapshotsRequest { kind: SnapshotKind::Ebs.into(), ..Default::default() };
        tokio::spawn(async move { agent.manage_snapshots(request).await });

        let first = eventually("the proxy to be used", async || {
            forwarded.lock().unwrap().first().cloned().context("it has had no request")
        });
        assert_eq!(first.await?, "CONNECT ec2.invalid:443 HTTP/1.1");
        let asked = asked.lock().unwrap();
        ensure!(asked.iter().any(|request| request.contains("/role ")), "the source was asked {asked:?}");
    }
    Ok(())
}
