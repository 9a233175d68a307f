//! A listener's open connections, and which of them makes way when there are too many.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use axum::extract::Request;
use tokio::task::{AbortHandle, Id, JoinSet};

use super::access::Caller;

/// When a connection last made a request with a credential. Each of its requests carries this.
#[derive(Clone, Default)]
pub struct LastCall(Arc<Mutex<Option<Instant>>>);

impl LastCall {
    /// Goes after authentication.
    pub async fn note(request: Request) -> Request {
        if let (Some(_), Some(last)) = (request.extensions().get::<Caller>(), request.extensions().get::<Self>()) {
            *last.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        }
        request
    }

    fn at(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Open {
    address: SocketAddr,
    since: Instant,
    last_call: LastCall,
    task: AbortHandle,
}

/// Dropping it closes them all.
#[derive(Default)]
pub struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<Id, Open>,
}

impl Connections {
    pub fn add(&mut self, address: SocketAddr, last_call: LastCall, serve: impl Future<Output = ()> + Send + 'static) {
        let task = self.tasks.spawn(serve);
        self.open.insert(task.id(), Open { address, since: Instant::now(), last_call, task });
    }

    /// Forgets the next connection that ends. Gives `None` at once if none is open.
    pub async fn reap(&mut self) -> Option<()> {
        let id = self.tasks.join_next_with_id().await?.map_or_else(|error| error.id(), |(id, ())| id);
        self.open.remove(&id);
        Some(())
    }

    /// Closes the oldest that has shown no credential, or else the one whose last call is the longest ago.
    /// Refusing the newcomer instead would let idle connections lock the operator out.
    pub async fn make_room(&mut self, limit: usize) {
        if self.open.len() < limit {
            return;
        }
        if let Some(idlest) = self.open.values().min_by_key(|open| (open.last_call.at(), open.since)) {
            tracing::warn!(address = %idlest.address, "closed the idlest of {limit} connections to take another");
            idlest.task.abort();
        }
        self.reap().await;
    }
}
