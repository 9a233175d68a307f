//! The way to the coordinator, here or elsewhere, and what its errors mean to a user.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use axum::http;
use quorate_broker_amqp::Management;
use quorate_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use quorate_proto::v1::coordinator_service_server::CoordinatorServiceServer;
use quorate_proto::v1::{CheckResponse, Run};
use quorate_service::MAX_MESSAGE_BYTES;
use quorate_service::logging::Logging;
use quorate_service::transport::{Caller, Role, explain};
use tonic::body::Body;
use tonic::{Code, Response, Status};
use tower::util::BoxCloneService;
use tower::{BoxError, ServiceExt};

use super::arguments::ClientArgs;
use super::next_commands::NextCommands;
use super::output::{Exit, Failure};
use crate::agentless::{Agentless, BrokerArgs};
use crate::api::grpc::Service;
use crate::report::CheckedRun;

const DEFAULT_COORDINATOR: &str = "http://127.0.0.1:7300";
/// The one log line that a command's own output does not replace is the warning of logins sent in clear.
const COMMAND_LOGS: &str = "quorate_broker_amqp::management=warn";
/// No other coordinator can ask for the executors of this process.
const LEASE: Duration = Duration::from_secs(10);

type Transport = BoxCloneService<http::Request<Body>, http::Response<Body>, BoxError>;

enum Place {
    At(String),
    Here(Agentless),
}

pub struct Client {
    service: CoordinatorServiceClient<Transport>,
    place: Place,
    next_commands: NextCommands,
}

impl Client {
    pub fn new(args: &ClientArgs) -> Result<Self, Failure> {
        let (transport, place) = match (&args.broker.broker, &args.coordinator) {
            (Some(_), Some(_)) => return Err(Failure::usage("both --broker and --coordinator are set: give only one")),
            (Some(url), None) => in_process(url, args)?,
            (None, url) => {
                let url = url.as_deref().unwrap_or(DEFAULT_COORDINATOR);
                let connection = args.security.load()?.connect(url)?;
                let connection = connection.map_response(|reply| reply.map(Body::new)).map_err(BoxError::from);
                (Transport::new(connection), Place::At(url.into()))
            }
        };
        let service = CoordinatorServiceClient::new(transport).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { service, place, next_commands: NextCommands::new(args) })
    }

    pub fn api(&self) -> CoordinatorServiceClient<Transport> {
        self.service.clone()
    }

    /// What it is that can be out of reach.
    pub fn peer(&self) -> &str {
        if self.agentless().is_some() { "broker" } else { "coordinator" }
    }

    pub fn agentless(&self) -> Option<&Agentless> {
        match &self.place {
            Place::Here(agentless) => Some(agentless),
            Place::At(_) => None,
        }
    }

    /// Whether this very process drives a run.
    pub fn is_driving(&self) -> bool {
        self.agentless().is_some_and(Agentless::is_driving)
    }

    pub fn reply<T>(&self, outcome: Result<Response<T>, Status>) -> Result<T, Failure> {
        outcome.map(Response::into_inner).map_err(|status| self.failure(&status))
    }

    pub fn run(&self, run: Option<Run>) -> Result<CheckedRun, Failure> {
        CheckedRun::required(run.map(|run| self.completed(run))).map_err(|status| self.failure(&status))
    }

    pub fn runs(&self, runs: Vec<Run>) -> Result<Vec<CheckedRun>, Failure> {
        runs.into_iter().map(|run| self.run(Some(run))).collect()
    }

    /// With commands that can be run as they are printed.
    pub fn completed(&self, mut run: Run) -> Run {
        let remedies = run.blockers.iter_mut().chain(&mut run.warnings).map(|finding| &mut finding.remedy);
        remedies
            .chain([&mut run.next_command, &mut run.waiting_for])
            .for_each(|text| self.next_commands.complete(text));
        run
    }

    pub fn completed_check(&self, mut checked: CheckResponse) -> CheckResponse {
        let findings = checked.plans.iter_mut().flat_map(|plan| &mut plan.findings);
        findings.for_each(|finding| self.next_commands.complete(&mut finding.remedy));
        checked
    }

    pub fn fail(&self, exit: Exit, mut message: String) -> Failure {
        self.next_commands.complete(&mut message);
        Failure { exit, message }
    }

    pub fn failure(&self, status: &Status) -> Failure {
        let cause = explain(status);
        if let (Place::At(url), true) = (&self.place, is_lost(status)) {
            let remedy = "check that `quorate serve` runs there, and the address and TLS settings, or give --broker";
            return self.fail(Exit::CouldNotAsk, format!("cannot reach the coordinator at {url}: {cause}; {remedy}"));
        }
        let exit = match status.code() {
            Code::FailedPrecondition | Code::Aborted => Exit::Blocked,
            Code::InvalidArgument => Exit::Usage,
            _ => Exit::CouldNotAsk,
        };
        self.fail(exit, cause)
    }
}

/// Calls go straight to the service. The broker judges the login.
fn in_process(url: &str, args: &ClientArgs) -> anyhow::Result<(Transport, Place)> {
    Logging::default().init_with(COMMAND_LOGS);
    let login = args.login.load()?;
    let caller = Caller { name: format!("RabbitMQ user {}", login.username), role: Role::Operator };
    let management = Management::new("--broker", url, BrokerArgs::trust(&args.security), login)?;
    let agentless = Agentless::new(management.clone(), &args.broker, args.limits.settings(LEASE)?)?;
    let server = CoordinatorServiceServer::new(Service { host: Arc::new(agentless.clone()), management });
    let server = server.map_request(move |mut request: http::Request<Body>| {
        request.extensions_mut().insert(caller.clone());
        request
    });
    Ok((Transport::new(server.map_err(BoxError::from)), Place::Here(agentless)))
}

/// Whether the connection failed, so that the status is not the coordinator's answer.
pub fn is_lost(status: &Status) -> bool {
    status.source().is_some()
}
