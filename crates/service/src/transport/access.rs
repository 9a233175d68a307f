//! Who is calling, and what they may do.

use std::net::SocketAddr;

use tonic::Status;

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

pub(super) fn unauthenticated() -> Status {
    Status::unauthenticated("the token is missing or wrong: set QUORATE_TOKEN, or give a client certificate")
}
