//! What the engine relies on in a `Broker`, as tests. The simulated cluster passes the same ones as each real adapter.

mod definitions;
mod fence;
mod nodes;
mod reading;
mod writing;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use quorate_core::Observation;
use quorate_engine::broker::{Batch, Broker, Look, Place, Reader};
use quorate_proto::v1::{Abilities, Declaration, Limits};

use crate::cluster::Settings;

/// A cluster of three nodes with one virtual host. The methods are what a client or an operator does there, by
/// other means than the adapter under test.
#[async_trait(?Send)]
pub trait Fixture {
    fn vhost(&self) -> &str;

    /// The adapter of the first or the second node.
    fn broker(&self, node: usize) -> &dyn Broker;

    /// What the adapter's inventory states. They decide what it is held to.
    fn abilities(&self) -> Abilities;

    /// Whether the classic queues are mirrored, as they are unless the release cannot do that.
    fn mirrors(&self) -> bool;

    /// In milliseconds since 1970.
    fn now(&self) -> u64;

    /// A durable queue that this node leads.
    async fn declare(&self, queue: &str, node: usize, settings: &Settings) -> Result<()>;

    async fn delete(&self, queue: &str) -> Result<()>;

    /// Declares a direct exchange, and binds the queue by its own name.
    async fn bind(&self, queue: &str, exchange: &str, auto_delete: bool) -> Result<()>;

    /// With the queue's name as its key, and a TTL in milliseconds if one is given. It returns at the confirm.
    async fn publish(&self, exchange: &str, queue: &str, body: &[u8], ttl_ms: Option<u64>) -> Result<()>;

    /// Empties a queue, and gives each body with whether it was marked as redelivered.
    async fn take_all(&self, queue: &str) -> Result<Vec<(Vec<u8>, bool)>>;

    /// Connects a client that takes so many messages, and stays without acknowledging them.
    async fn hold(&self, queue: &str, messages: usize) -> Result<()>;

    async fn can_connect(&self) -> bool;

    async fn set_limits(&self, limits: Limits) -> Result<()>;

    /// As `kill -9`, of the second node.
    async fn kill_second_node(&self) -> Result<()>;
}

macro_rules! run_each {
    ($fixture:expr, $($test:path $(where $condition:expr)?),+ $(,)?) => {{
        let mut failures = Vec::new();
        $(if true $(&& $condition)? && let Err(error) = $test($fixture).await {
            failures.push(format!("{}: {error:#}", stringify!($test)));
        })+
        failures
    }};
}

/// Runs every test, and names all that fail. Where an ability decides, there is a test for each side. The last leaves
/// the second node dead.
pub async fn verify(fixture: &dyn Fixture) -> Result<()> {
    let able = fixture.abilities();
    same(fixture.broker(0).inventory(fixture.vhost(), false).await?.abilities, Some(able))?;
    let failures = run_each!(
        fixture,
        definitions::a_label_tells_a_queue_from_the_next_of_its_name,
        definitions::a_declaration_is_exact_and_stale_where_the_name_is_taken,
        definitions::only_an_empty_queue_is_deleted_if_empty,
        definitions::a_placeholder_keeps_an_auto_delete_exchange,
        definitions::the_inventory_shows_backlogs_and_clients,
        reading::a_browse_takes_nothing where able.browses,
        reading::a_browse_is_refused where !able.browses,
        reading::what_is_not_acknowledged_comes_back_in_order,
        reading::an_eviction_leaves_an_exact_ledger_or_none,
        reading::only_a_head_expires,
        reading::a_dead_letter_to_a_missing_name_is_lost,
        reading::records_come_back_in_the_order_of_their_return,
        writing::messages_of_any_size_go_back_as_they_were,
        writing::a_deadline_is_kept where able.keeps_messages_whole,
        writing::a_ttl_starts_again where !able.keeps_messages_whole,
        writing::a_plug_holds_expiry_off,
        writing::a_publisher_does_not_follow_the_name where able.keeps_messages_whole,
        writing::a_publish_to_a_missing_name_fails where !able.keeps_messages_whole,
        writing::a_length_limit_drops_the_head,
        writing::marked_messages_come_back_as_their_queue_returns_them,
        fence::the_fence_keeps_out_all_but_the_engine,
        fence::a_lift_is_noticed_even_if_it_is_undone,
        fence::a_virtual_host_that_is_gone_is_not_found,
        nodes::a_death_takes_ledgers_and_leaves_labels,
    );
    if !failures.is_empty() {
        bail!("- {}", failures.join("\n- "));
    }
    Ok(())
}

const CLASSIC: Settings = Settings { quorum: false, message_ttl_ms: None, max_length: None, dead_letters: None };
const QUORUM: Settings = Settings { quorum: true, message_ttl_ms: None, max_length: None, dead_letters: None };

/// One test's queue, as the first node reaches it.
#[derive(Clone, Copy)]
struct Subject<'a> {
    fixture: &'a dyn Fixture,
    broker: &'a dyn Broker,
    at: Place<'a>,
}

impl<'a> Subject<'a> {
    fn named(fixture: &'a dyn Fixture, queue: &'a str) -> Self {
        Self { fixture, broker: fixture.broker(0), at: Place { vhost: fixture.vhost(), queue, key: queue } }
    }

    /// Holds a message for each byte of `bodies`.
    async fn loaded(fixture: &'a dyn Fixture, queue: &'a str, settings: &Settings, bodies: &str) -> Result<Self> {
        fixture.declare(queue, 0, settings).await?;
        for body in bodies.bytes() {
            fixture.publish("", queue, &[body], None).await?;
        }
        Ok(Self::named(fixture, queue))
    }

    async fn observe(&self) -> Result<Observation> {
        Ok(self.broker.observe(self.at.look()).await?)
    }

    /// As a step that is tried again looks at it.
    async fn take_over(&self, ledger: &str) -> Result<Observation> {
        let look = Look { evict: true, barrier: true, ledger: Some(ledger.into()), ..self.at.look() };
        Ok(self.broker.observe(look).await?)
    }

    /// Waits until so many messages are ready, and so many unacknowledged. An adapter that cannot count the latter shows
    /// whether there are any.
    async fn reaches(&self, wanted: (u64, u64)) -> Result<()> {
        eventually(async || {
            let seen = self.observe().await?;
            let depth = seen.depth()?.context("it is missing")?;
            let most = if seen.is_classic() || self.fixture.abilities().counts_quorum_queues { u64::MAX } else { 1 };
            same((depth.ready, depth.unacknowledged.min(most)), (wanted.0, wanted.1.min(most)))
        })
        .await
    }

    /// Empties it, and gives a letter for each message: a capital if it was marked as redelivered.
    async fn letters(&self) -> Result<String> {
        let letter = |(body, redelivered): (Vec<u8>, bool)| {
            let letter = body.first().map_or('?', |&byte| char::from(byte));
            if redelivered { letter.to_ascii_uppercase() } else { letter }
        };
        Ok(self.fixture.take_all(self.at.queue).await?.into_iter().map(letter).collect())
    }

    /// Takes so many messages for good.
    async fn drain(&self, messages: u64) -> Result<Batch> {
        let mut consumer = self.broker.consume(self.at, 100, self.at.queue).await?;
        let batch = read(&mut *consumer, messages).await?;
        consumer.acknowledge(messages).await?;
        consumer.close().await?;
        Ok(batch)
    }
}

/// Joins batches until they hold so many messages, or the reader ends.
async fn read(reader: &mut dyn Reader, messages: u64) -> Result<Batch> {
    let (mut all, mut pieces) = (Batch::default(), Vec::new());
    while all.messages < messages
        && let Some(batch) = tokio::time::timeout(PATIENCE, reader.next()).await??
    {
        pieces.extend_from_slice(&batch.pieces);
        all.messages += batch.messages;
        all.body_bytes += batch.body_bytes;
        all.earliest_deadline_ms = all.earliest_deadline_ms.into_iter().chain(batch.earliest_deadline_ms).min();
    }
    Ok(Batch { pieces: pieces.into(), ..all })
}

fn declaration(settings: &Settings) -> Declaration {
    let arguments = settings.arguments();
    Declaration { r#type: settings.queue_type().into(), durable: true, arguments, ..Declaration::default() }
}

/// The position and exactness of the ledger that was asked for.
fn ledger(seen: &Observation) -> Option<(u64, bool)> {
    seen.ledger.map(|ledger| (ledger.position, ledger.exact))
}

#[track_caller]
fn same<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(found: T, expected: U) -> Result<()> {
    let line = std::panic::Location::caller().line();
    if found == expected { Ok(()) } else { bail!("line {line}: expected {expected:?}, found {found:?}") }
}

const PATIENCE: Duration = Duration::from_secs(15);

async fn eventually<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if tokio::time::Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(20)).await,
            outcome => return outcome,
        }
    }
}
