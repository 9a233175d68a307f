//! Loads a trial's virtual host, up to the moment before the run that is disturbed.

use anyhow::{Context, Result};
use lapin::types::AMQPValue;
use quorate_tests::{Backlogs, Cluster, Message, Vhost, table, text};
use serde_json::{Value, json};

use crate::faults::{self, Fault};
use crate::judge::Topology;
use crate::operator::Act;
use crate::trial::{Direction, Queues, Trial};

/// The direct exchange that [`Backlogs`] binds each queue to, by its name.
pub const INBOX: &str = "inbox";
/// The fanout exchange that the feeder dead-letters to.
pub const DEAD_LETTERS: &str = "dead-letters";
/// How the body of each of the feeder's messages begins.
pub const EXPIRING: &str = "expiring ";
pub const FEEDER_MESSAGES: usize = 300;
const EXPIRY_INTERVAL_MS: usize = 10;
const LONG_TTL_MS: i32 = 3_600_000;

pub fn queue_name(index: usize) -> String {
    format!("queue-{index}")
}

pub struct Scene {
    pub backlogs: Backlogs,
    /// A queue whose messages expire one by one during the run.
    pub feeder: Option<&'static str>,
    /// The queues that the run is to move.
    pub moving: Vec<String>,
    /// As exported just before the run.
    pub definitions: Value,
    pub topology: Topology,
    /// How long each broker's log was before the run.
    pub log_lengths: Vec<u64>,
}

impl Scene {
    pub async fn load(cluster: &mut Cluster, trial: &Trial) -> Result<Self> {
        let backlogs = load_queues(cluster, trial).await?;
        let host = &backlogs.host;
        let mut moving: Vec<_> = backlogs.queues.iter().map(|backlog| backlog.queue.clone()).collect();
        let feeder = match (trial.queues, trial.fault()) {
            (Queues::WithFeeder, _) => Some("queue-feeder"),
            // It is not mirrored, so the run leaves it alone, and its messages go on expiring.
            (_, Fault::Operator(Act::BindToDeadLetters, _)) => Some("feeder"),
            _ => None,
        };
        if let Some(feeder) = feeder {
            let client = host.connect().await?;
            client.exchange(DEAD_LETTERS, "fanout").await?;
            client.declare(feeder, table([("x-dead-letter-exchange", text(DEAD_LETTERS))])).await?;
            if trial.queues == Queues::WithFeeder {
                client.bind(&queue_name(trial.largest), DEAD_LETTERS, "", table([])).await?;
                moving.push(feeder.into());
            }
            client.close().await?;
        }
        host.synchronised().await?;
        if trial.direction == Direction::Rollback {
            cluster
                .migrate(host, &trial.options())
                .await?
                .exited(0)
                .context("in the migration that is to be undone")?;
        }
        faults::prepare(cluster, trial.fault()).await?;

        let definitions = host.management.get(&["definitions", &host.name]).await?;
        let topology = Topology::read(&host.management, host).await?;
        let lengths = cluster.nodes.iter().map(|node| Ok(node.process.log_file.metadata()?.len()));
        let log_lengths = lengths.collect::<Result<_>>()?;
        if let Some(feeder) = feeder {
            host.publish("", &expiring(feeder)).await?;
        }
        Ok(Self { backlogs, feeder, moving, definitions, topology, log_lengths })
    }

    pub fn host(&self) -> &Vhost {
        &self.backlogs.host
    }
}

async fn load_queues(cluster: &mut Cluster, trial: &Trial) -> Result<Backlogs> {
    let host = cluster.plain_vhost(&format!("trial-{}", trial.number)).await?;
    host.mirror("^queue-").await?;
    if trial.limited {
        for (name, value) in [("max-connections", 500), ("max-queues", 100)] {
            host.management.put(&["vhost-limits", &host.name, name], json!({"value": value})).await?;
        }
    }
    let mut backlogs = Backlogs::prepare(host, &trial.sizes).await?;
    // A message whose key is not its queue's name is refilled another way.
    backlogs.queues.iter_mut().for_each(|backlog| backlog.key_last_quarter());
    let ttl = (trial.queues == Queues::WithTtl).then_some(("x-message-ttl", AMQPValue::LongInt(LONG_TTL_MS)));
    backlogs.fill(&table(ttl)).await?;
    Ok(backlogs)
}

fn expiring(feeder: &str) -> Vec<Message> {
    let message = |number: usize| {
        let ttl = (number * EXPIRY_INTERVAL_MS).to_string();
        Message::new(feeder, format!("{EXPIRING}{number}")).with(|properties| properties.with_expiration(ttl.into()))
    };
    (1..=FEEDER_MESSAGES).map(message).collect()
}
