//! Who is calling, and what they may do.

use std::net::SocketAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, header},
    middleware::Next,
    response::Response,
};
use subtle::ConstantTimeEq;
use tonic::Status;

use super::Security;
use crate::settings::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// For the journal's record of who did what.
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The token, where certificates carry no roles.
    Full,
    Operator,
    Viewer,
    Coordinator,
    Agent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Read,
    /// Start, interrupt, resume or roll back a run.
    Operate,
    /// A coordinator's order to an agent.
    Command,
    /// An agent's spool copy on another agent.
    Replicate,
}

/// The other end of a request's connection. Every request has one among its extensions.
#[derive(Clone, Debug)]
pub struct Peer {
    pub address: SocketAddr,
    pub(super) certified: Option<Caller>,
}

impl Role {
    const CERTIFIED: [Role; 4] = [Role::Operator, Role::Viewer, Role::Coordinator, Role::Agent];

    pub fn name(self) -> &'static str {
        match self {
            Role::Full => "full",
            Role::Operator => "operator",
            Role::Viewer => "viewer",
            Role::Coordinator => "coordinator",
            Role::Agent => "agent",
        }
    }

    fn meets(self, need: Need) -> bool {
        match self {
            Role::Full => true,
            Role::Operator => matches!(need, Need::Read | Need::Operate),
            Role::Viewer => need == Need::Read,
            Role::Coordinator => matches!(need, Need::Read | Need::Command),
            Role::Agent => need == Need::Replicate,
        }
    }
}

impl Caller {
    /// The subject alternative name that gives a certificate's holder this name and role.
    pub fn uri(&self) -> String {
        format!("quorate://{}/{}", self.role.name(), self.name)
    }

    pub(super) fn from_uri(uri: &str) -> Option<Caller> {
        let (role, name) = uri.strip_prefix("quorate://")?.split_once('/')?;
        let role = Role::CERTIFIED.into_iter().find(|known| known.name() == role)?;
        Some(Caller { name: name.to_owned(), role })
    }

    pub fn may(&self, need: Need) -> Result<(), Status> {
        let wanted = match need {
            _ if self.role.meets(need) => return Ok(()),
            Need::Read => "a token, or a viewer's or operator's certificate",
            Need::Operate => "the full token or an operator's certificate",
            Need::Command => "the coordinator's credential",
            Need::Replicate => "an agent's credential",
        };
        Err(Status::permission_denied(format!("{} has the role {}: this needs {wanted}", self.name, self.role.name())))
    }
}

pub fn authorize<T>(request: &tonic::Request<T>, need: Need) -> Result<Caller, Status> {
    let caller = request.extensions().get::<Caller>().ok_or_else(unauthenticated)?;
    caller.may(need).map(|()| caller.clone())
}

fn unauthenticated() -> Status {
    Status::unauthenticated("the token is missing or wrong: set QUORATE_TOKEN, or give a client certificate")
}

/// Adds the `Caller` to a request that has a credential. gRPC calls without one end here; HTTP routes judge for
/// themselves, since they also take the broker's logins.
pub(super) async fn authenticate(State(security): State<Security>, mut request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<Peer>();
    let caller =
        peer.and_then(|peer| peer.certified.clone().or_else(|| security.token_holder(request.headers(), peer)));
    let path = request.uri().path();
    if path.starts_with("/quorate.") || path.starts_with("/grpc.") {
        // Another site's page can post a form through a browser that holds a certificate, but not with this type.
        let content_type = request.headers().get(header::CONTENT_TYPE);
        if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
            return Status::invalid_argument("a gRPC call needs the content type application/grpc").into_http();
        }
        if caller.is_none() && !path.starts_with("/grpc.health.") {
            return unauthenticated().into_http();
        }
    }
    if let Some(caller) = caller {
        request.extensions_mut().insert(caller);
    }
    next.run(request).await
}

impl Security {
    fn token_holder(&self, headers: &HeaderMap, peer: &Peer) -> Option<Caller> {
        let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let matches = |token: &Option<Secret>| {
            scheme.eq_ignore_ascii_case("bearer")
                && token.as_ref().is_some_and(|token| token.expose().as_bytes().ct_eq(given.as_bytes()).into())
        };
        let (name, role) = if matches(&self.token) {
            // Where certificates carry roles, a token that people hold must not pass for a coordinator or an agent.
            ("token", if self.tls.is_mutual() { Role::Operator } else { Role::Full })
        } else if matches(&self.read_only_token) {
            ("read-only token", Role::Viewer)
        } else {
            return None;
        };
        Some(Caller { name: format!("{name} from {}", peer.address.ip()), role })
    }
}
