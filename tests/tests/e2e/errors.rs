//! Mistakes of set-up: each gives one clear line, and changes nothing.

use anyhow::Result;
use quorate_proto::v1::{CheckRequest, Selection};
use quorate_tests::{Backlogs, Cluster, Launch, Outcome, eventually};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tonic::Code;

use crate::runner::{BINARIES, shared};
use crate::support::faults::load;
use crate::support::proxy::{Link, Proxy};

const SIZES: [(usize, usize); 2] = [(50, 64), (0, 0)];

/// Fails unless the command printed nothing but one line, which holds each of `words`.
fn one_line(outcome: Outcome, words: &[&str]) -> Result<()> {
    let outcome = outcome.exited(1)?;
    assert!(outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1, "expected one line, but {outcome}");
    words.iter().try_fold(outcome, |outcome, word| outcome.says(word)).map(drop)
}

/// Waits for a coordinator that cannot become ready to answer at all, and then tries to migrate.
async fn attempt(cluster: &Cluster, backlogs: &Backlogs) -> Result<Outcome> {
    let client = backlogs.host.connect().await?;
    eventually("the coordinator", async || cluster.quorate(&["list"]).await?.exited(0)).await?;
    let outcome = cluster.migrate(&backlogs.host, &[]).await?;
    assert_eq!(client.depth("queue-0").await?, 50, "{outcome}");
    backlogs.expect("classic").await?;
    Ok(outcome)
}

#[test]
fn a_wrong_password() {
    shared(async |cluster| {
        let backlogs = load(cluster, &SIZES).await?;
        cluster.coordinator.restart(&Launch::new().env("QUORATE_PASSWORD", "mistyped-secret"))?;
        let outcome = attempt(cluster, &backlogs).await?;
        assert!(!format!("{outcome}{}", cluster.coordinator.log()).contains("mistyped-secret"));
        one_line(outcome, &["QUORATE_PASSWORD"])
    });
}

#[test]
fn an_unreachable_broker() {
    shared(async |cluster| {
        let backlogs = load(cluster, &SIZES).await?;
        let proxy = Proxy::to(cluster.nodes[0].ports.management).await?;
        proxy.set(Link::Cut);
        cluster.coordinator.restart(&Launch::new().flag("--management-url", &proxy.url))?;
        one_line(attempt(cluster, &backlogs).await?, &[&proxy.url])
    });
}

#[test]
fn a_missing_agent() {
    shared(async |cluster| {
        let backlogs = load(cluster, &SIZES).await?;
        cluster.agents[1].kill();
        // The coordinator can still be asked, so this is a finding.
        attempt(cluster, &backlogs).await?.exited(3)?.says("agent")?.says(&cluster.nodes[1].name)?;
        assert_ne!(cluster.quorate(&["nodes"]).await?.says(&cluster.nodes[1].name)?.code, Some(0));
        Ok(())
    });
}

#[test]
fn an_unknown_virtual_host() {
    shared(async |cluster| {
        one_line(cluster.quorate(&["migrate", "--vhost", "misspelt", "--yes"]).await?, &["misspelt"])?;
        assert_eq!(cluster.management().list(&["vhosts"]).await?.len(), 1);
        Ok(())
    });
}

#[test]
fn a_request_above_the_size_limit() {
    shared(async |cluster| {
        let selection = Some(Selection { vhosts: vec!["x".repeat(4 << 20)], all_vhosts: false });
        let refusal = cluster.api()?.check(CheckRequest { selection, options: None }).await.unwrap_err();
        assert!(refusal.code() == Code::OutOfRange && refusal.message().contains("4194304"), "{refusal}");
        cluster.quorate(&["nodes"]).await?.exited(0).map(drop)
    });
}

#[test]
fn idle_connections_do_not_lock_the_command_line_out() {
    shared(async |cluster| {
        let address = cluster.coordinator_url().replace("http://", "");
        for greeting in ["", "GET / HTTP/1.1\r\nhost: localhost\r\n\r\n"] {
            let mut idle = Vec::new();
            for _ in 0..600 {
                let mut connection = TcpStream::connect(&address).await?;
                connection.write_all(greeting.as_bytes()).await?;
                idle.push(connection);
            }
            cluster.quorate(&["list"]).await?.exited(0)?;
        }
        Ok(())
    });
}

#[tokio::test]
async fn a_file_of_millions_of_queues_is_refused_within_a_cap_on_memory() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let queue = r#"{"name":""}"#;
    std::fs::write(&file, format!(r#"{{"queues":[{}{queue}]}}"#, format!("{queue},").repeat(5_000_000)))?;
    let mut shell = tokio::process::Command::new("sh");
    shell.args(["-c", r#"ulimit -v 2097152 && exec "$0" check --definitions "$1""#]).arg(&BINARIES.quorate);
    let output = shell.arg(file.path()).env("TOKIO_WORKER_THREADS", "1").output().await?;
    let stderr = String::from_utf8(output.stderr)?;
    assert!(output.status.code() == Some(1) && stderr.contains("limit of 200000"), "{}: {stderr}", output.status);
    Ok(())
}
