//! Who may use the HTTP routes: holders of Quorate's own credentials, and the broker's administrators.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use quorate_broker_amqp::{ApiError, Management};
use quorate_proto::v1::Node;
use quorate_service::settings::Credentials;
use quorate_service::transport::{Caller, Peer, Role, is_loopback_host};
use serde::Deserialize;
use tonic::Status;

use super::calls::Visitor;
use super::refusal::{Refusal, Reply};
use crate::api::grpc::Service;

/// How long a login is believed without asking the broker again.
const REMEMBER_FOR: Duration = Duration::from_secs(10);
/// The management API does not show which users are limited to loopback, so the broker's default is assumed.
const USUAL_LOOPBACK_USER: &str = "guest";

/// What every route needs to admit a visitor.
#[derive(Clone)]
pub struct Shared {
    service: Arc<Service>,
    logins: Arc<Logins>,
}

impl Shared {
    pub fn new(service: Service) -> Self {
        Self { service: Arc::new(service), logins: Arc::default() }
    }
}

/// The administrators' logins that the broker has accepted lately, with their names.
#[derive(Default)]
struct Logins(Mutex<HashMap<HeaderValue, (String, Instant)>>);

#[derive(Deserialize)]
struct User {
    name: String,
    tags: Vec<String>,
}

impl Logins {
    fn recent(&self) -> MutexGuard<'_, HashMap<HeaderValue, (String, Instant)>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, (_, since)| since.elapsed() < REMEMBER_FOR);
        known
    }

    /// The name of the administrator whose login an Authorization header holds.
    async fn administrator(&self, header: Option<&HeaderValue>, broker: &Management) -> Result<String, Status> {
        let missing = || Status::unauthenticated("give a RabbitMQ administrator's login, or a valid token");
        let (header, login) = header.zip(header.and_then(basic_login)).ok_or_else(missing)?;
        if let Some((name, _)) = self.recent().get(header) {
            return Ok(name.clone());
        }
        // The causes name the broker's address and the coordinator's settings, which are not for strangers.
        let user: User = broker.get_as(&login, &["whoami"]).await.map_err(|error| match error {
            ApiError::Denied(_) => Status::unauthenticated("the broker refused this login"),
            _ => Status::unavailable("the broker cannot check logins now: use a token or a certificate"),
        })?;
        if !user.tags.iter().any(|tag| tag == "administrator") {
            return Err(Status::unauthenticated(format!("{} is not a RabbitMQ administrator", user.name)));
        }
        self.recent().insert(header.clone(), (user.name.clone(), Instant::now()));
        Ok(user.name)
    }
}

fn basic_login(header: &HeaderValue) -> Option<Credentials> {
    let (_, encoded) =
        header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    let (username, password) = decoded.split_once(':')?;
    Some(Credentials { username: username.into(), password: password.into() })
}

impl FromRequestParts<Shared> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Shared) -> Reply<Self> {
        if !parts.method.is_safe() && is_cross_site(parts) {
            return Err(Status::permission_denied("another site's page sent this request").into());
        }
        let service = shared.service.clone();
        if let Some(caller) = parts.extensions.get::<Caller>() {
            return Ok(Visitor { caller: caller.clone(), service });
        }
        let broker = &service.management;
        let name = shared.logins.administrator(parts.headers.get(header::AUTHORIZATION), broker).await?;
        let visitor =
            Visitor { caller: Caller { name: format!("RabbitMQ user {name}"), role: Role::Operator }, service };
        // The broker sees every login come from the coordinator's address, so it cannot apply this rule itself.
        if !is_local(parts) && !may_be_remote(&name, &visitor.nodes().await?.nodes)? {
            return Err(Status::unauthenticated(format!("the broker admits {name} only from loopback")).into());
        }
        Ok(visitor)
    }
}

fn may_be_remote(user: &str, nodes: &[Node]) -> Result<bool, Status> {
    let mut reports = nodes.iter().filter_map(|node| node.health.as_ref()).peekable();
    if reports.peek().is_none() {
        return Err(Status::unavailable("no node can say which users are limited to loopback: use the token"));
    }
    Ok(reports.all(|health| match health.from_outside {
        true => user != USUAL_LOOPBACK_USER,
        false => health.loopback_users.iter().all(|limited| limited != user),
    }))
}

/// The host and port that the client believes it is talking to.
fn authority(parts: &Parts) -> Option<Authority> {
    parts.uri.authority().cloned().or_else(|| parts.headers.get(header::HOST)?.as_bytes().try_into().ok())
}

/// A proxy on this machine makes every caller's address look local, and so does a page whose host name has been
/// pointed at 127.0.0.1.
fn is_local(parts: &Parts) -> bool {
    parts.extensions.get::<Peer>().is_some_and(|peer| peer.address.ip().is_loopback())
        && authority(parts).is_some_and(|authority| is_loopback_host(authority.host()))
        && !["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|name| parts.headers.contains_key(*name))
}

/// Browsers attach stored logins and certificates to any site's requests, but say truthfully which site asks.
fn is_cross_site(parts: &Parts) -> bool {
    if let Some(site) = parts.headers.get("sec-fetch-site") {
        return site != "same-origin";
    }
    parts.headers.get(header::ORIGIN).is_some_and(|origin| {
        let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://")?.1.parse::<Authority>().ok());
        origin.is_none() || origin != authority(parts)
    })
}
