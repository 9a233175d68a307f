//! The executors that a coordinator has, and which node each one serves.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use quorate_core::{Fault, Result};
use quorate_proto::v1::{ListJournalsResponse, Node};

use crate::executor::Executor;

/// For calls that do not wait for the broker.
const QUICK: Duration = Duration::from_secs(3);
/// An agent's first report waits for `rabbitmqctl`.
const REPORT: Duration = Duration::from_secs(12);

pub struct Agent {
    /// For an executor in this process, its node's name.
    pub url: String,
    pub executor: Arc<dyn Executor>,
    /// Empty until the agent has said.
    node: Mutex<String>,
}

impl Agent {
    pub fn node(&self) -> String {
        self.node.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn learn(&self, node: &str) {
        if !node.is_empty() {
            node.clone_into(&mut self.node.lock().unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// Says whose silence it is.
    pub(crate) fn blame(&self, fault: Fault) -> Fault {
        let Fault::Silent(cause) = fault else { return fault };
        let whose =
            Some(self.node()).filter(|node| !node.is_empty()).map_or(String::new(), |node| format!(" of {node}"));
        Fault::Unavailable(format!("the agent{whose} at {} does not answer: {cause}", self.url))
    }

    pub(crate) async fn within<T>(&self, limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        match tokio::time::timeout(limit, call).await {
            Ok(outcome) => outcome.map_err(|fault| self.blame(fault)),
            Err(_) if self.url == self.node() => {
                Err(Fault::Unavailable(format!("{} does not answer in time", self.url)))
            }
            Err(_) => Err(Fault::Unavailable(format!("the agent at {} does not answer in time", self.url))),
        }
    }

    pub(crate) async fn quickly<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.within(QUICK, call).await
    }

    pub async fn report(&self) -> Node {
        let node = self.within(REPORT, self.executor.report()).await.unwrap_or_else(|fault| Node {
            problem: format!("{fault}; start quorate-agent there, with this token or CA"),
            ..Node::default()
        });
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

/// From each one's address, which its peers use too, and its executor.
impl FromIterator<(String, Arc<dyn Executor>)> for Agents {
    fn from_iter<T: IntoIterator<Item = (String, Arc<dyn Executor>)>>(agents: T) -> Self {
        Self(agents.into_iter().map(|(url, executor)| Agent { url, executor, node: Mutex::default() }).collect())
    }
}

impl Agents {
    pub(crate) async fn of_node(&self, node: &str) -> Result<&Agent> {
        let find = || self.iter().find(|agent| agent.node() == node);
        if find().is_none() {
            self.journals().await;
        }
        find().ok_or_else(|| Fault::Unavailable(format!("no agent answers for {node}")))
    }

    pub(super) fn urls_by_node(&self) -> BTreeMap<String, String> {
        self.iter().map(|agent| (agent.node(), agent.url.clone())).filter(|(node, _)| !node.is_empty()).collect()
    }

    /// What each agent that answers remembers.
    pub(crate) async fn journals(&self) -> Vec<(&Agent, ListJournalsResponse)> {
        let answers = self.iter().map(async |agent| {
            let answer = agent.quickly(agent.executor.list_journals()).await.ok()?;
            agent.learn(&answer.node);
            Some((agent, answer))
        });
        join_all(answers).await.into_iter().flatten().collect()
    }
}
