//! Mistakes of set-up: each gives one clear line, and changes nothing.

use anyhow::Result;
use quorate_proto::v1::{CheckRequest, Selection};
use quorate_tests::{Backlogs, Cluster, Launch, Outcome, eventually};
use tonic::Code;

use crate::runner::shared;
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
