//! Migrates a loaded three-node cluster, and reads every message back.

mod shop;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use quorate_tests::{Binaries, Cli, Client, Cluster, IMPERSONATOR, Message, PASSWORD, Shape, TOKEN, USERNAME, table};

/// Starts three RabbitMQ nodes and Quorate on loopback, migrates a loaded virtual host, and reads every message back.
#[derive(Parser)]
struct Arguments {
    /// Afterwards, load another host and leave everything running until Ctrl-C
    #[arg(long)]
    keep_running: bool,
    /// Migrate with `--broker`, and start no agent and no coordinator
    #[arg(long)]
    without_agents: bool,
    /// Use the quorate and quorate-agent in this directory instead of building them
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let binaries = Binaries::release_or(arguments.binaries.as_deref())?;
    let (cluster, cli) = if arguments.without_agents {
        println!("== Starting three RabbitMQ nodes, and nothing else");
        let cluster = Cluster::start_brokers(&binaries, &Shape::default()).await?;
        let cli = cluster.impersonating_cli().await?;
        println!("\n$ export QUORATE_BROKER={}", cluster.management().url);
        (cluster, cli)
    } else {
        println!("== Starting three RabbitMQ nodes, three agents and a coordinator");
        let cluster = Cluster::start(&binaries, &Shape::default()).await?;
        let cli = cluster.cli();
        (cluster, cli)
    };
    demonstrate(&cluster, &cli, arguments.without_agents)
        .await
        .inspect_err(|_| eprintln!("{}", cluster.log_tails()))?;
    if arguments.keep_running {
        explore(&cluster, arguments.without_agents).await?;
    }
    Ok(())
}

async fn demonstrate(cluster: &Cluster, cli: &Cli, without_agents: bool) -> Result<()> {
    show(cli, &["nodes"]).await?;

    println!("\n== Loading the virtual host \"shop\", and connecting a client to \"chat\"");
    let (shop, backlogs) = shop::open(cluster, "shop").await?;
    if without_agents {
        shop.admit(IMPERSONATOR).await?;
    }
    let messages: usize = backlogs.iter().map(|backlog| backlog.messages.len()).sum();
    let topology = shop.topology().await?;
    let chat = cluster.plain_vhost("chat").await?.connect().await?;
    println!("{messages} messages wait in {} mirrored classic queues.", backlogs.len());

    show(cli, &["check", "--vhost", "shop"]).await?;
    let mut round_trips = 0;
    tokio::select! {
        migrated = show(cli, &["migrate", "--vhost", "shop", "--yes"]) => migrated?,
        Err(error) = converse(&chat, &mut round_trips) => return Err(error.context("the client of \"chat\" failed")),
    }

    println!("\n== Reading every message back with an ordinary AMQP client");
    try_join_all(backlogs.iter().map(|backlog| shop.expect(&backlog.queue, "quorum", &backlog.messages))).await?;
    shop.expect_topology(&topology).await?;
    println!("All {} queues are quorum queues, with their names and bindings.", backlogs.len());
    println!("All {messages} messages came back once and in order, with their bodies, properties and routing keys.");
    println!("The client of \"chat\" stayed connected, and made {round_trips} round trips during the migration.");
    Ok(())
}

/// Runs `quorate` on this terminal.
async fn show(cli: &Cli, arguments: &[&str]) -> Result<()> {
    println!("\n$ quorate {}", arguments.join(" "));
    let mut command = tokio::process::Command::from(cli.command());
    command.envs(["TERM", "LANG", "NO_COLOR"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    let status = command.args(arguments).status().await?;
    ensure!(status.success(), "quorate ended with {status}");
    Ok(())
}

/// Sends messages to itself until something goes wrong.
async fn converse(client: &Client, round_trips: &mut u32) -> Result<Infallible> {
    client.declare("room", table([])).await?;
    loop {
        client.publish("", &[Message::new("room", "hello")]).await?;
        client.get("room").await?.context("a message went missing")?.ack(Default::default()).await?;
        *round_trips += 1;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn explore(cluster: &Cluster, without_agents: bool) -> Result<()> {
    let (practice, _) = shop::open(cluster, "practice").await?;
    println!("\n== Still running. The host \"practice\" is loaded and not yet migrated. In another terminal:\n");
    let management = &cluster.management().url;
    if without_agents {
        practice.admit(IMPERSONATOR).await?;
        println!("export QUORATE_BROKER={management} QUORATE_USERNAME={IMPERSONATOR} QUORATE_PASSWORD={IMPERSONATOR}");
    } else {
        println!("export QUORATE_COORDINATOR={} QUORATE_TOKEN={TOKEN}", cluster.coordinator_url());
    }
    println!("{} migrate --vhost practice\n", cluster.binaries.quorate.display());
    if !without_agents {
        println!("Quorate's web page:      {}", cluster.coordinator_url());
    }
    println!("RabbitMQ's management:   {management}");
    println!("Login:                   {USERNAME} / {PASSWORD}");
    println!("Logs and state:          {}", cluster.directory().display());
    println!("\nCtrl-C stops and removes everything.");
    Ok(tokio::signal::ctrl_c().await?)
}
