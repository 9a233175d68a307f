//! The lease, which lets one coordinator at a time give orders. It is stored, so a restart forgets nothing.

use std::time::{Duration, Instant};

use quorate_engine::store::Store;
use quorate_proto::v1::{Authority, LeaseRequest};
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::fault::Result;

const SETTING: &str = "lease";

pub struct Lease {
    store: Store,
    grant: RwLock<Grant>,
}

pub struct Grant {
    pub terms: LeaseRequest,
    renewed: Instant,
    /// Ends the steps that were ordered under this grant.
    pub superseded: CancellationToken,
}

impl Lease {
    pub async fn load(store: Store) -> anyhow::Result<Self> {
        let terms = store.setting(SETTING).await?.map(|json| serde_json::from_str(&json)).transpose()?;
        let grant =
            Grant { terms: terms.unwrap_or_default(), renewed: Instant::now(), superseded: CancellationToken::new() };
        Ok(Self { store, grant: RwLock::new(grant) })
    }

    pub async fn terms(&self) -> LeaseRequest {
        self.grant.read().await.terms.clone()
    }

    /// Whether the request was granted.
    pub async fn request(&self, terms: LeaseRequest) -> Result<bool> {
        let mut grant = self.grant.write().await;
        let (held, asked) = (grant.terms.authority.clone().unwrap_or_default(), terms.authority.clone());
        let asked = asked.unwrap_or_default();
        let lasts = grant.terms.duration.and_then(|duration| Duration::try_from(duration).ok()).unwrap_or_default();
        let free = asked.coordinator == held.coordinator || grant.renewed.elapsed() >= lasts;
        if asked != held && !(free && asked.epoch > held.epoch) {
            return Ok(false);
        }
        if terms != grant.terms {
            self.store.set(SETTING, serde_json::json!(terms).to_string()).await?;
        }
        if asked != held {
            std::mem::take(&mut grant.superseded).cancel();
        }
        (grant.terms, grant.renewed) = (terms, Instant::now());
        Ok(true)
    }

    /// The lease cannot change hands while the guard is kept.
    pub async fn check(
        &self,
        authority: Option<&Authority>,
    ) -> std::result::Result<RwLockReadGuard<'_, Grant>, Status> {
        let grant = self.grant.read().await;
        if authority.is_some() && grant.terms.authority.as_ref() == authority {
            Ok(grant)
        } else {
            Err(Status::permission_denied("the agent is not leased to this coordinator"))
        }
    }
}
