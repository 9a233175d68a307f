//! The lease, which lets one coordinator at a time give orders. It is stored, so a restart forgets nothing.

use std::time::Duration;

use quorate_core::{Fault, Result};
use quorate_proto::v1::{Authority, LeaseRequest};
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::store::Journals;

const SETTING: &str = "lease";

pub struct Lease(RwLock<Grant>);

pub struct Grant {
    terms: LeaseRequest,
    renewed: Instant,
    /// Ends the steps that were ordered under this grant.
    pub superseded: CancellationToken,
}

impl Lease {
    pub async fn load(store: &dyn Journals) -> Result<Self> {
        let terms = match store.setting(SETTING).await? {
            Some(json) => serde_json::from_str(&json).map_err(Fault::unavailable)?,
            None => LeaseRequest::default(),
        };
        Ok(Self(RwLock::new(Grant { terms, renewed: Instant::now(), superseded: CancellationToken::new() })))
    }

    pub async fn terms(&self) -> LeaseRequest {
        self.0.read().await.terms.clone()
    }

    /// Whether the request was granted.
    pub async fn request(&self, terms: LeaseRequest, store: &dyn Journals) -> Result<bool> {
        let asked =
            terms.authority.as_ref().ok_or_else(|| Fault::Refused("the request names no coordinator".into()))?;
        let mut grant = self.0.write().await;
        let lasts = grant.terms.duration.and_then(|duration| duration.try_into().ok()).unwrap_or(Duration::ZERO);
        let held = grant.terms.authority.as_ref();
        let changes_hands = held != Some(asked);
        let yields = |held: &Authority| {
            asked.epoch > held.epoch && (asked.coordinator == held.coordinator || grant.renewed.elapsed() >= lasts)
        };
        if changes_hands && !held.is_none_or(yields) {
            return Ok(false);
        }
        if terms != grant.terms {
            store.set(SETTING, serde_json::json!(terms).to_string()).await?;
        }
        if changes_hands {
            std::mem::take(&mut grant.superseded).cancel();
        }
        (grant.terms, grant.renewed) = (terms, Instant::now());
        Ok(true)
    }

    /// Gives it to whoever runs in this process, without storing that.
    pub async fn seize(&self) -> Authority {
        let authority = Authority { coordinator: "this process".into(), epoch: 0 };
        self.0.write().await.terms.authority = Some(authority.clone());
        authority
    }

    /// The lease cannot change hands while the guard is kept.
    pub async fn check(&self, authority: &Authority) -> Result<RwLockReadGuard<'_, Grant>> {
        let grant = self.0.read().await;
        if grant.terms.authority.as_ref() == Some(authority) { Ok(grant) } else { Err(Fault::NotLeased) }
    }
}
