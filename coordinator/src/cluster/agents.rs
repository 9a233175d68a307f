//! The configured agents, and which node each one serves.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use quorate_proto::v1::agent_service_client::AgentServiceClient;
use quorate_proto::v1::{ListJournalsRequest, ListJournalsResponse, Node, ReportRequest};
use quorate_service::transport::{Connection, Security, explain};
use quorate_service::{MAX_MESSAGE_BYTES, RELEASE};
use tonic::{Response, Status};

/// For calls that do not wait for the broker.
const QUICK: Duration = Duration::from_secs(3);
/// An agent's first report waits for `rabbitmqctl`.
const REPORT: Duration = Duration::from_secs(12);

pub struct Agent {
    pub url: String,
    client: AgentServiceClient<Connection>,
    /// Empty until the agent has said.
    node: Mutex<String>,
}

impl Agent {
    pub fn client(&self) -> AgentServiceClient<Connection> {
        self.client.clone()
    }

    pub fn node(&self) -> String {
        self.node.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn learn(&self, node: &str) {
        if !node.is_empty() {
            node.clone_into(&mut self.node.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Says whose failure it is, keeping its code.
    pub fn blame(&self, status: &Status) -> Status {
        let node = self.node();
        let message = match std::error::Error::source(status) {
            Some(_) if node.is_empty() => format!("the agent at {} does not answer: {}", self.url, explain(status)),
            Some(_) => format!("the agent of {node} at {} does not answer: {}", self.url, explain(status)),
            None => return Status::new(status.code(), explain(status)),
        };
        Status::unavailable(message)
    }

    pub async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Status> {
        match tokio::time::timeout(limit, call).await {
            Ok(outcome) => outcome.map(Response::into_inner).map_err(|status| self.blame(&status)),
            Err(_) => Err(Status::unavailable(format!("the agent at {} does not answer in time", self.url))),
        }
    }

    pub async fn quickly<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
        self.within(QUICK, call).await
    }

    pub async fn report(&self) -> Node {
        let node = match self.within(REPORT, self.client().report(ReportRequest {})).await {
            Ok(response) if response.release == RELEASE => response.node.unwrap_or_default(),
            Ok(response) => {
                let problem =
                    format!("its agent is not of the coordinator's release: upgrade both to one, such as {RELEASE}");
                Node { ready: false, problem, health: None, ..response.node.unwrap_or_default() }
            }
            Err(status) => {
                let problem = format!("{}; start quorate-agent there, with this token or CA", status.message());
                Node { problem, ..Node::default() }
            }
        };
        self.learn(&node.name);
        Node { name: self.node(), agent_url: self.url.clone(), ..node }
    }
}

pub struct Agents(Vec<Agent>);

impl Deref for Agents {
    type Target = [Agent];

    fn deref(&self) -> &[Agent] {
        &self.0
    }
}

impl Agents {
    pub fn connect(urls: &[String], security: &Security) -> anyhow::Result<Self> {
        let mut agents: Vec<Agent> = Vec::new();
        for url in urls {
            ensure!(agents.iter().all(|agent| agent.url != *url), "the agent {url} is given twice");
            let client = AgentServiceClient::new(security.connect(url)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
            agents.push(Agent { url: url.clone(), client, node: Mutex::default() });
        }
        Ok(Self(agents))
    }

    pub async fn of_node(&self, node: &str) -> Result<&Agent, Status> {
        let find = || self.iter().find(|agent| agent.node() == node);
        if find().is_none() {
            self.journals().await;
        }
        find().ok_or_else(|| Status::unavailable(format!("no agent answers for {node}")))
    }

    pub fn urls_by_node(&self) -> BTreeMap<String, String> {
        self.iter().map(|agent| (agent.node(), agent.url.clone())).filter(|(node, _)| !node.is_empty()).collect()
    }

    /// What each agent that answers remembers.
    pub async fn journals(&self) -> Vec<(&Agent, ListJournalsResponse)> {
        let answers = self.iter().map(async |agent| {
            let answer = agent.quickly(agent.client().list_journals(ListJournalsRequest {})).await.ok()?;
            agent.learn(&answer.node);
            Some((agent, answer))
        });
        join_all(answers).await.into_iter().flatten().collect()
    }
}
