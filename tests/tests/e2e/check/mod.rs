//! What the check finds, held against what the broker really does.

mod clients;
mod copying;
mod links;
mod offline;
mod policies;
mod prediction;
mod queues;
mod redeclaration;
mod remedies;
mod rollback;
mod sessions;
mod system;

use anyhow::{Context, Result, ensure};
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::AMQPValue;
use quorate_proto::v1::{CheckResponse, CheckStatus, Finding, Plan, Severity};
use quorate_tests::{Client, Cluster, Launch, Outcome, Vhost, eventually, table, without_agents};
use serde_json::Value;

use crate::support::set_plugin;

fn only_plan(outcome: &Outcome) -> Result<Plan> {
    serde_json::from_value::<CheckResponse>(outcome.json()?)?.plans.pop().context("there is no plan")
}

async fn plan(cluster: &Cluster, host: &Vhost, options: &[&str]) -> Result<Plan> {
    let outcome = cluster.check(host, &[options, &["--json"]].concat()).await?;
    let plan = only_plan(&outcome)?;
    outcome.exited(if plan.ready { 0 } else { 3 })?;
    Ok(plan)
}

fn finding(plan: &Plan, code: &str, severity: Severity) -> Result<Finding> {
    let found = plan.findings.iter().find(|finding| finding.code == code && finding.severity() == severity);
    found.cloned().with_context(|| format!("no {severity:?} {code} in {:#?}", plan.findings))
}

fn names(finding: &Finding) -> Vec<&str> {
    finding.samples.iter().map(|sample| sample.name.as_str()).collect()
}

/// Fails unless the finding blocks and the system check fails.
fn failed(plan: &Plan, check: &str, code: &str) -> Result<Finding> {
    let status = plan.checks.iter().find(|made| made.name == check).map(|made| made.status());
    ensure!(status == Some(CheckStatus::Failed), "{check} is {status:?}, with {:#?}", plan.findings);
    finding(plan, code, Severity::Blocker)
}

/// Fails unless a migration is refused with this finding, and changes nothing.
async fn blocked(cluster: &Cluster, host: &Vhost, options: &[&str], code: &str) -> Result<Finding> {
    // Without agents, a consumer shows only once the statistics have it.
    if without_agents() {
        eventually(code, async || finding(&plan(cluster, host, options).await?, code, Severity::Blocker)).await?;
    }
    let types = async || anyhow::Ok(host.queues().await?.into_values().map(|q| q["type"].clone()).collect::<Vec<_>>());
    let (topology, types_before) = (host.topology().await?, types().await?);
    let outcome = cluster.migrate(host, &[options, &["--json"]].concat()).await?.exited(3)?;
    host.expect_topology(&topology).await?;
    ensure!(types().await? == types_before, "a queue changed its type");
    finding(&only_plan(&outcome)?, code, Severity::Blocker)
}

async fn import_companions(cluster: &Cluster, host: &Vhost, options: &[&str]) -> Result<()> {
    let definitions: Value = serde_json::from_str(&plan(cluster, host, options).await?.companion_policies)?;
    host.management.post(&["definitions"], definitions).await.map(drop)
}

/// Runs the commands below a remedy in a shell, as they are printed.
pub async fn follow(cluster: &Cluster, remedy: &str) -> Result<()> {
    let (_, commands) = remedy.split_once('\n').with_context(|| format!("no command in {remedy:?}"))?;
    let mut shell = tokio::process::Command::new("sh");
    shell.env_clear().env("QUORATE", &cluster.binaries.quorate).current_dir(cluster.directory());
    for program in [cluster.cli().command(), cluster.nodes[0].cli().command()] {
        shell.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
    }
    let output = shell.args(["-ec", &format!("quorate() {{ \"$QUORATE\" \"$@\"; }}\n{commands}")]).output().await?;
    ensure!(output.status.success(), "{commands}\ngave {output:?}");
    Ok(())
}

/// Starts a run that stays behind its fence, because the first node's agent dies in its first swap.
async fn start_stalled(cluster: &mut Cluster, host: &Vhost) -> Result<()> {
    cluster.relaunch(&Launch::new(), &Launch::new().failpoint("agent.swap.proved", "return")).await?;
    cluster.migrate(host, &["--detach"]).await?.exited(0)?;
    cluster.agents[0].exited().await.map(drop)
}

async fn finish_stalled(cluster: &mut Cluster) -> Result<()> {
    cluster.restore().await?;
    cluster.quorate(&["status", "--wait"]).await?.exited(0).map(drop)
}

fn number(value: i64) -> AMQPValue {
    AMQPValue::LongLongInt(value)
}

async fn declare_with(client: &Client, queue: &str, change: impl FnOnce(&mut QueueDeclareOptions)) -> Result<()> {
    let mut options = QueueDeclareOptions { durable: true, ..Default::default() };
    change(&mut options);
    Ok(client.channel.queue_declare(queue.into(), options, table([])).await.map(drop)?)
}

/// A consumer that takes up to `prefetch` messages and never acknowledges. Dropping it cancels it.
async fn hold(client: &Client, queue: &str, prefetch: u16) -> Result<lapin::Consumer> {
    client.channel.basic_qos(prefetch, Default::default()).await?;
    Ok(client.channel.basic_consume(queue.into(), "".into(), BasicConsumeOptions::default(), table([])).await?)
}
