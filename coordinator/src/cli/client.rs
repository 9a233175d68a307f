//! The connection to the coordinator, and what its errors mean to a user.

use std::error::Error;

use quorate_proto::v1::Run;
use quorate_proto::v1::coordinator_service_client::CoordinatorServiceClient;
use quorate_service::MAX_MESSAGE_BYTES;
use quorate_service::transport::{Connection, explain};
use tonic::{Code, Response, Status};

use super::arguments::ClientArgs;
use super::output::{Exit, Failure};
use crate::report::CheckedRun;

pub struct Client {
    service: CoordinatorServiceClient<Connection>,
    url: String,
}

impl Client {
    pub fn new(args: &ClientArgs) -> anyhow::Result<Self> {
        let connection = args.security.load()?.connect(&args.coordinator)?;
        let service = CoordinatorServiceClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { service, url: args.coordinator.clone() })
    }

    pub fn api(&self) -> CoordinatorServiceClient<Connection> {
        self.service.clone()
    }

    pub fn reply<T>(&self, outcome: Result<Response<T>, Status>) -> Result<T, Failure> {
        outcome.map(Response::into_inner).map_err(|status| self.failure(&status))
    }

    pub fn run(&self, run: Option<Run>) -> Result<CheckedRun, Failure> {
        CheckedRun::required(run).map_err(|status| self.failure(&status))
    }

    pub fn runs(&self, runs: Vec<Run>) -> Result<Vec<CheckedRun>, Failure> {
        CheckedRun::all(runs).map_err(|status| self.failure(&status))
    }

    pub fn failure(&self, status: &Status) -> Failure {
        let cause = explain(status);
        if is_lost(status) {
            let remedy = "check that `quorate serve` runs there, and the address and TLS settings";
            let message = format!("cannot reach the coordinator at {}: {cause}; {remedy}", self.url);
            return Failure { exit: Exit::CouldNotAsk, message };
        }
        let exit = match status.code() {
            Code::FailedPrecondition | Code::Aborted => Exit::Blocked,
            Code::InvalidArgument => Exit::Usage,
            _ => Exit::CouldNotAsk,
        };
        Failure { exit, message: cause }
    }
}

/// Whether the connection failed, so that the status is not the coordinator's answer.
pub fn is_lost(status: &Status) -> bool {
    status.source().is_some()
}
