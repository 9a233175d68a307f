//! What the management API shows of a cluster: inventories, nodes' health, and single queues.

mod arguments;
mod bindings;
mod clients;
mod depths;
mod field;
mod health;
mod links;
mod listing;
mod login;
mod policies;
mod queue;
mod row;
mod scratch;
mod term_hash;
mod vhost;

use std::sync::Arc;
use std::time::{Duration, Instant};

use quorate_core::model::AMQP_ABILITIES;
use quorate_core::planner;
use quorate_proto::v1::{Abilities, Inventory, NodeHealth, Queue, ScratchQueue, Vhost};
use tokio::sync::Mutex;

pub(crate) use bindings::read_bindings;
pub(crate) use policies::Policies;
pub(crate) use queue::read_queue;

use crate::management::{ApiError, Management};

/// Long enough for the plans of one run to share it. A server must see a node that comes back with other settings.
const SCRATCH_FRESH_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Survey {
    api: Arc<Management>,
    /// Kept for a while once it has found nothing for the operator to change.
    scratch_queue: Mutex<Option<(Instant, ScratchQueue)>>,
}

impl Survey {
    pub(crate) fn new(api: Arc<Management>) -> Self {
        Self { api, scratch_queue: Mutex::default() }
    }

    pub(crate) async fn health(&self, node: &str) -> Result<NodeHealth, ApiError> {
        health::read(&self.api, node).await
    }

    /// Other virtual hosts are never read: they matter only to a fence around the broker, which needs agents.
    pub(crate) async fn inventory(&self, name: &str, _other_vhosts: bool) -> Result<Inventory, ApiError> {
        let api = &*self.api;
        let (broker_version, login) = tokio::try_join!(api.broker_version(), login::read(api, name))?;
        // An administrator may read any virtual host, also without permissions on it.
        let is_refused = !login::is_administrator(&login);
        let (login, abilities) =
            (Some(login), Some(Abilities { shares_fence: api.agent_of().is_some(), ..AMQP_ABILITIES }));
        if is_refused {
            let vhost = Some(Vhost { name: name.into(), ..Vhost::default() });
            return Ok(Inventory {
                broker_version,
                login,
                abilities,
                vhost,
                access_refused: true,
                ..Inventory::default()
            });
        }
        let description = vhost::describe(api, name).await?;
        let (vhost, clients, foreign_quorum_queues, links) = tokio::try_join!(
            vhost::read(api, name, description),
            clients::read(api, name),
            vhost::foreign_quorum_queues(api, name),
            links::read(api),
        )?;
        let could_move =
            |queue: &Queue| queue.r#type == "classic" && queue.durable && !queue.auto_delete && !queue.exclusive;
        let is_needed = planner::supports(&broker_version, AMQP_ABILITIES) && vhost.queues.iter().any(could_move);
        let scratch_queue = if is_needed { Some(self.scratch_queue(name).await) } else { None };
        let vhost = Some(Vhost {
            connections: clients.connections,
            consumers: clients.consumers,
            notable_clients: clients.notable,
            consumers_unknown: clients.are_hidden,
            ..vhost
        });
        Ok(Inventory { broker_version, login, abilities, vhost, foreign_quorum_queues, scratch_queue, ..links })
    }

    async fn scratch_queue(&self, vhost: &str) -> ScratchQueue {
        let mut kept = self.scratch_queue.lock().await;
        if let Some((_, scratch_queue)) = kept.as_ref().filter(|(at, _)| at.elapsed() < SCRATCH_FRESH_FOR) {
            return scratch_queue.clone();
        }
        let scratch_queue = scratch::declare(&self.api, vhost).await;
        let is_settled =
            scratch_queue.failure.is_empty() && scratch_queue.relaxed_redeclaration.values().all(|&is_on| is_on);
        *kept = is_settled.then(|| (Instant::now(), scratch_queue.clone()));
        scratch_queue
    }
}
