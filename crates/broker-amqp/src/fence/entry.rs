//! Opens Quorate's connections to a virtual host, through its fence if need be.
//!
//! The limit has to be raised for that, and the permissions keep the applications out meanwhile.

use std::time::Duration;

use futures::future::{try_join, try_join3};
use quorate_core::{Fault, Result};
use quorate_engine::failpoints::crash_at;
use serde::Deserialize;
use tokio::time::sleep;

use super::clients::close_all_but;
use super::notes::Note;
use super::permissions::{self, Permission, Saved};
use super::settings::{self, MAX_CONNECTIONS};
use crate::amqp::{AmqpError, Connection, Endpoint};
use crate::management::Management;

/// Applications that share the login must not be able to use it up.
const RAISED_LIMIT: i64 = 10_000;
/// A node may hear of the raised limit a moment late.
const TRIES: u32 = 5;
const RETRY: Duration = Duration::from_millis(50);
const AUTH_BACKENDS: &str = "rabbitmq_auth_backend_";

/// Deliveries that wait for a stage hold up their connection, and so does an alarm one that publishes.
pub struct Connections {
    pub control: Connection,
    pub reading: Connection,
    pub writing: Connection,
}

pub struct Entered {
    pub connections: Connections,
    /// Whether a client may have used the queues although the fence was meant to be up.
    pub is_breached: bool,
    /// Whether the fence was up, and so an earlier session may have just declared queues.
    pub was_fenced: bool,
}

impl Connections {
    async fn open(endpoint: &Endpoint, vhost: &str) -> std::result::Result<Self, AmqpError> {
        let open = || Connection::open(endpoint, vhost);
        let (control, reading, writing) = try_join3(open(), open(), open()).await?;
        Ok(Self { control, reading, writing })
    }

    pub fn all(&self) -> [&Connection; 3] {
        [&self.control, &self.reading, &self.writing]
    }

    pub fn are_open(&self) -> bool {
        self.all().into_iter().all(Connection::is_open)
    }

    pub fn require_open(&self) -> Result<()> {
        if self.are_open() { Ok(()) } else { Err(Fault::unavailable("lost the broker's AMQP connection")) }
    }
}

/// Whether the fence is up, with no entry under way.
pub async fn is_shut(management: &Management, vhost: &str) -> Result<bool> {
    Ok(settings::is_up(management, vhost).await? && !is_under_way(management, vhost).await?)
}

pub async fn is_under_way(management: &Management, vhost: &str) -> Result<bool> {
    Ok(Saved::find(management, vhost).await?.is_some())
}

pub async fn enter(management: &Management, endpoint: &Endpoint, vhost: &str, may_pass: bool) -> Result<Entered> {
    settings::default_queue_type(management, vhost).await?;
    let (earlier, is_up) = (Saved::find(management, vhost).await?, settings::is_up(management, vhost).await?);
    if earlier.is_none() && !is_up {
        let connections = Connections::open(endpoint, vhost).await.map_err(Fault::unavailable)?;
        return Ok(Entered { connections, is_breached: true, was_fenced: false });
    }
    if !may_pass {
        return Err(Fault::ShutOut);
    }
    let (present, was_narrowed) = (permissions::present(management, vhost).await?, earlier.is_some());
    // The limit is raised only after the permissions are withdrawn, and they come back only after it is lowered. So if
    // they are still withdrawn, none of the broker's own users has done anything, however long the limit was raised.
    let was_sealed =
        is_up || (present.iter().all(Permission::allows_nothing) && knows_only_its_own_users(management).await?);
    let note_unless = async |is_sound| if is_sound { Ok(()) } else { Note::Breach.make(management, vhost).await };
    // One of those could come and go unseen, and a depth that it had changed would then skip a message.
    note_unless(was_sealed && !Note::Outsiders.exists(management, vhost).await?).await?;
    let saved = Saved::store(management, vhost, earlier, present).await?;
    crash_at("entry.saved");
    saved.withdraw(management).await?;
    crash_at("entry.withdrawn");

    let login = &management.credentials.username;
    let is_harmless = |user: &String| user == login && saved.covers(login);
    let set_limit = |limit| settings::set_limit(management, vhost, MAX_CONNECTIONS, Some(limit));
    set_limit(0).await?;
    // An earlier process's connections may linger, with publishes on their way.
    let were_in = close_all_but(management, vhost, &[]).await?;
    note_unless(were_in.iter().all(|user| was_narrowed && is_harmless(user))).await?;

    set_limit(RAISED_LIMIT).await?;
    crash_at("entry.raised");
    let connections = connect(endpoint, vhost).await;
    crash_at("entry.connected");
    set_limit(0).await?;
    crash_at("entry.lowered");
    let connections = connections?;
    let got_in = close_all_but(management, vhost, &connections.all()).await?;
    note_unless(got_in.iter().all(is_harmless)).await?;
    crash_at("entry.closed");
    saved.give_back(management).await?;
    Ok(Entered { connections, is_breached: Note::Breach.exists(management, vhost).await?, was_fenced: true })
}

/// Closes the clients behind a fence that is up.
pub async fn clear_out(management: &Management, vhost: &str, own: &Connections) -> Result<()> {
    let users = close_all_but(management, vhost, &own.all()).await?;
    if !users.is_empty() && !knows_only_its_own_users(management).await? {
        let present = permissions::present(management, vhost).await?;
        if users.iter().any(|user| present.iter().all(|permission| permission.user != *user)) {
            Note::Outsiders.make(management, vhost).await?;
        }
    }
    Ok(Note::Breach.clear(management, vhost).await?)
}

/// Whether no node runs a plugin that lets in users of its own, or that remembers permissions.
async fn knows_only_its_own_users(management: &Management) -> Result<bool> {
    #[derive(Deserialize)]
    struct Node {
        running: bool,
        applications: Option<Vec<Application>>,
    }
    #[derive(Deserialize)]
    struct Application {
        name: String,
    }
    let nodes: Vec<Node> = management.query(&["nodes"], "columns=running,applications").await?;
    let has_no_backend = |all: &Vec<Application>| all.iter().all(|it| !it.name.starts_with(AUTH_BACKENDS));
    Ok(nodes.iter().filter(|node| node.running).all(|node| node.applications.as_ref().is_some_and(has_no_backend)))
}

async fn connect(endpoint: &Endpoint, vhost: &str) -> Result<Connections> {
    let mut tries = 1;
    loop {
        match Connections::open(endpoint, vhost).await {
            Err(AmqpError::Closed { code: AmqpError::NOT_ALLOWED, .. }) if tries < TRIES => sleep(RETRY * tries).await,
            outcome => return outcome.map_err(Fault::unavailable),
        }
        tries += 1;
    }
}

/// Ends an entry that was cut short, so that lifting the fence lets the clients back in.
pub async fn undo(management: &Management, vhost: &str, vhost_exists: bool) -> Result<()> {
    try_join(Note::Breach.clear(management, vhost), Note::Outsiders.clear(management, vhost)).await?;
    match Saved::find(management, vhost).await? {
        Some(saved) if vhost_exists => saved.give_back(management).await,
        Some(saved) => saved.discard(management).await,
        None => Ok(()),
    }
}
