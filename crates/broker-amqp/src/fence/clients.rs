//! Finds and closes the connections of a virtual host.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::future::try_join_all;
use quorate_core::{Fault, Result};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::seats;
use crate::amqp::Connection;
use crate::management::{Management, found};

/// A client that has passed the limit is listed a moment later.
const SECOND_LOOK: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Listed {
    name: String,
    vhost: String,
    user: String,
}

#[derive(Deserialize)]
struct Details {
    #[serde(default)]
    client_properties: Value,
    #[serde(default)]
    protocol: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Own,
    /// Of another of Quorate's processes.
    Earlier,
    /// It passes any limit, but can reach only streams.
    Stream,
    Application,
}

/// The connections of a virtual host. The broker's list does not lag, but what tells them apart does, by seconds.
#[derive(Default)]
pub struct Clients {
    /// At the last look.
    names: HashSet<String>,
    kinds: HashMap<String, Kind>,
}

impl Clients {
    /// Those that may be neither `own` nor a stream's, with their kinds where those are known.
    async fn others(
        &mut self,
        management: &Management,
        vhost: &str,
        own: &[&Connection],
    ) -> Result<Vec<(Listed, Option<Kind>)>> {
        let mut listed = list(management, vhost).await?;
        self.names = listed.iter().map(|connection| connection.name.clone()).collect();
        self.kinds.retain(|name, _| self.names.contains(name));
        if self.are_accounted_for(own) {
            return Ok(Vec::new());
        }
        listed.retain(|connection| !matches!(self.kinds.get(&connection.name), Some(Kind::Own | Kind::Stream)));
        let kinds = try_join_all(listed.iter().map(|connection| kind(management, connection, own))).await?;
        self.kinds.extend(listed.iter().zip(&kinds).filter_map(|(it, &kind)| Some((it.name.clone(), kind?))));
        if self.are_accounted_for(own) {
            return Ok(Vec::new());
        }
        Ok(listed.into_iter().zip(kinds).filter(|(_, kind)| !matches!(kind, Some(Kind::Own | Kind::Stream))).collect())
    }

    fn are_accounted_for(&self, own: &[&Connection]) -> bool {
        self.names.len() <= own.len() + self.kinds.values().filter(|&&kind| kind == Kind::Stream).count()
    }

    /// One that leaves before it can be told from a stream's counts as a stranger.
    pub async fn has_stranger(&mut self, management: &Management, vhost: &str, own: &[&Connection]) -> Result<bool> {
        let (deadline, mut others) = (Instant::now() + PATIENCE, self.others(management, vhost, own).await?);
        let suspects: Vec<_> = others.iter().map(|(connection, _)| connection.name.clone()).collect();
        while !others.is_empty() && others.iter().all(|(_, kind)| kind.is_none()) && Instant::now() < deadline {
            sleep(POLL).await;
            others = self.others(management, vhost, own).await?;
        }
        Ok(!others.is_empty() || suspects.iter().any(|name| !self.names.contains(name)))
    }
}

/// Other agents' connections are left out, unless a client's might pass for one.
async fn list(management: &Management, vhost: &str) -> Result<Vec<Listed>> {
    let mut listed: Vec<Listed> = management.get(&["connections"]).await?;
    listed.retain(|connection| connection.vhost == vhost);
    let ports = seats::of_others(management, vhost).await?;
    for port in &ports {
        let source = format!(":{port} -> ");
        let is_from_it = |it: &Listed| it.user == management.credentials.username && it.name.contains(&source);
        if listed.iter().filter(|it| is_from_it(it)).count() <= ports.iter().filter(|&other| other == port).count() {
            listed.retain(|it| !is_from_it(it));
        }
    }
    Ok(listed)
}

/// Returns once only `own` and those of streams are left, with the users of the others that were not Quorate's.
pub async fn close_all_but(management: &Management, vhost: &str, own: &[&Connection]) -> Result<BTreeSet<String>> {
    let (mut clients, mut users, mut was_quiet) = (Clients::default(), HashMap::new(), false);
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        let others = clients.others(management, vhost, own).await?;
        users.retain(|name, _| clients.kinds.get(name).is_none_or(|&kind| kind == Kind::Application));
        if others.is_empty() && was_quiet {
            // One of these that had died would have let a stranger pass for it.
            try_join_all(own.iter().map(|connection| connection.channel())).await?;
            return Ok(users.into_values().collect());
        }
        was_quiet = others.is_empty();
        // Until its kind is known, the broker cannot close it either.
        let known = others.iter().filter(|(_, kind)| kind.is_some());
        try_join_all(known.map(async |(it, _)| management.delete(&["connections", &it.name]).await)).await?;
        let is_suspect = |(it, kind): &(Listed, Option<Kind>)| match kind {
            Some(kind) => *kind == Kind::Application,
            None => it.user != management.credentials.username,
        };
        users.extend(others.into_iter().filter(is_suspect).map(|(it, _)| (it.name, it.user)));
        sleep(if was_quiet { SECOND_LOOK } else { POLL }).await;
    }
    Err(Fault::unavailable("some connections stay open: the broker can close them only while it collects statistics"))
}

/// None until the statistics have it.
async fn kind(management: &Management, connection: &Listed, own: &[&Connection]) -> Result<Option<Kind>> {
    let details = found(management.query(&["connections", &connection.name], "").await)?;
    Ok(details.map(|Details { client_properties, protocol }| {
        match client_properties["connection_name"].as_str().unwrap_or_default() {
            _ if protocol == "stream" => Kind::Stream,
            name if own.iter().any(|own| own.name == name) => Kind::Own,
            name if name.starts_with(Connection::NAME) => Kind::Earlier,
            _ => Kind::Application,
        }
    }))
}
