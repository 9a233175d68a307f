//! Requests to the management API.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use quorate_core::{Fault, Reason, Refusal};
use quorate_engine::Backoff;
use quorate_service::settings::Credentials;
use quorate_service::transport::{http_client, is_loopback_host, root_cause};
use reqwest::{Client, Method, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

use crate::tls::Trust;

const TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For server errors.
const RETRY_FOR: Duration = Duration::from_secs(6);
/// Spares the broker a connection for every queue that is under way.
const MAX_REQUESTS: usize = 32;
const FOREIGN: &str = "its answer is not RabbitMQ's";

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("the broker has no such object")]
    NotFound,
    /// The login is wrong, or lacks a right.
    #[error("{0}")]
    Denied(String),
    /// The broker's reason for refusing a change.
    #[error("the broker answered {0}")]
    Rejected(String),
    /// The broker answered with an error of its own, again and again.
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Unreachable(String),
}

pub struct Management {
    client: Client,
    /// May have a path prefix.
    pub(crate) url: Url,
    /// The flag that gave the address.
    flag: &'static str,
    pub(crate) credentials: Credentials,
    pub(crate) trust: Trust,
    turns: Semaphore,
    agent_of: OnceLock<String>,
}

impl Management {
    pub fn new(flag: &'static str, url: &str, trust: Trust, credentials: Credentials) -> anyhow::Result<Arc<Self>> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.with_context(|| format!("{flag} is not a URL: write it as http://127.0.0.1:15672"))?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "{flag} holds a login: give it in QUORATE_USERNAME and QUORATE_PASSWORD"
        );
        let mut client = http_client().tls_certs_only([]).timeout(TIMEOUT).connect_timeout(CONNECT_TIMEOUT).no_proxy();
        if url.scheme() == "https" {
            client = client.tls_backend_preconfigured(trust.load()?);
        } else if !url.host_str().is_some_and(is_loopback_host) {
            tracing::warn!("logins travel to {url} in clear: give {flag} an https address");
        }
        let client = client.build()?;
        Ok(Arc::new(Self {
            client,
            url,
            flag,
            credentials,
            trust,
            turns: Semaphore::new(MAX_REQUESTS),
            agent_of: OnceLock::new(),
        }))
    }

    /// Says that this process is one of several agents, which share each fence.
    pub fn serve_agent_of(&self, node: &str) {
        self.agent_of.get_or_init(|| node.into());
    }

    pub(crate) fn agent_of(&self) -> Option<&str> {
        self.agent_of.get().map(String::as_str)
    }

    /// What the broker knows now. Its statistics, which lag by seconds, are left out.
    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ApiError> {
        self.get_as(&self.credentials, path).await
    }

    pub async fn get_as<T: DeserializeOwned>(&self, login: &Credentials, path: &[&str]) -> Result<T, ApiError> {
        self.read(login, path, "disable_stats=true").await
    }

    /// With this query instead.
    pub(crate) async fn query<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T, ApiError> {
        self.read(&self.credentials, path, query).await
    }

    pub(crate) async fn put(&self, path: &[&str], body: &Value) -> Result<(), ApiError> {
        self.send(Method::PUT, &self.credentials, path, "", Some(body)).await.map(drop)
    }

    /// What is missing already is no error.
    pub(crate) async fn delete(&self, path: &[&str]) -> Result<(), ApiError> {
        found(self.send(Method::DELETE, &self.credentials, path, "", None).await).map(drop)
    }

    /// For a type that makes its own sense of a key that comes twice.
    pub(crate) async fn verbatim<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T, ApiError> {
        self.fetch(&self.credentials, path, query).await
    }

    /// The broker repeats some keys, such as a STOMP client's properties. The last counts.
    async fn read<T: DeserializeOwned>(&self, login: &Credentials, path: &[&str], query: &str) -> Result<T, ApiError> {
        serde_json::from_value(self.fetch(login, path, query).await?).map_err(|_| self.unreachable(FOREIGN))
    }

    async fn fetch<T: DeserializeOwned>(&self, login: &Credentials, path: &[&str], query: &str) -> Result<T, ApiError> {
        let _turn = self.turns.acquire().await;
        let response = self.send(Method::GET, login, path, query, None).await?;
        response.json().await.map_err(|_| self.unreachable(FOREIGN))
    }

    async fn send(
        &self,
        method: Method,
        login: &Credentials,
        path: &[&str],
        query: &str,
        body: Option<&Value>,
    ) -> Result<Response, ApiError> {
        // A URL cannot keep these as names: they would be read as steps in its path.
        if let Some(name) = path.iter().find(|name| matches!(**name, "." | "..")) {
            return Err(ApiError::Rejected(format!("nothing, since no URL can name {name:?}")));
        }
        let mut url = self.url.clone();
        url.path_segments_mut()
            .into_iter()
            .for_each(|mut segments| _ = segments.pop_if_empty().push("api").extend(path));
        url.set_query(Some(query).filter(|query| !query.is_empty()));
        let (deadline, mut waits) = (Instant::now() + RETRY_FOR, Backoff::default());
        let response = loop {
            let request = self.client.request(method.clone(), url.clone());
            let request = body.into_iter().fold(request, |request, body| request.json(body));
            let response = request.basic_auth(&login.username, Some(login.password.expose())).send().await;
            let response = response.map_err(|cause| self.unreachable(&root_cause(&cause)))?;
            if !response.status().is_server_error() || Instant::now() > deadline {
                break response;
            }
            tokio::time::sleep(waits.next_wait()).await;
        };
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::NOT_FOUND => Err(ApiError::NotFound),
            StatusCode::BAD_REQUEST => Err(ApiError::Rejected(reason(response).await)),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(ApiError::Denied(format!(
                "RabbitMQ refused the login as {:?} ({}): check QUORATE_USERNAME and QUORATE_PASSWORD, and that the \
                 user has the administrator tag",
                login.username,
                reason(response).await
            ))),
            StatusCode::INTERNAL_SERVER_ERROR => Err(ApiError::Failed(format!(
                "RabbitMQ's management API answers {method} {} with an internal error, which its log explains",
                url.path()
            ))),
            other => Err(self.unreachable(&format!("it answered {other}"))),
        }
    }

    pub(crate) fn unreachable(&self, cause: &str) -> ApiError {
        let Self { url, flag, .. } = self;
        ApiError::Unreachable(format!(
            "cannot reach RabbitMQ's management API at {url}: {cause}; check that the broker runs, and {flag}"
        ))
    }
}

async fn reason(response: Response) -> String {
    #[derive(Deserialize)]
    struct Body {
        reason: String,
    }
    let status = response.status();
    response.json().await.map_or_else(|_| status.to_string(), |Body { reason }| reason)
}

/// None for what is missing.
pub(crate) fn found<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Err(ApiError::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

/// Callers ask only about virtual hosts without `found`.
impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::NotFound => Self::NotFound("the virtual host was deleted".into()),
            ApiError::Denied(why) => Self::Login(why),
            ApiError::Rejected(_) => Self::Refused(error.to_string()),
            ApiError::Failed(why) | ApiError::Unreachable(why) => Self::Unavailable(why),
        }
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Denied(why) => Reason::BrokerLoginRefused.because(why),
            other => Reason::BrokerUnreachable.because(other),
        }
    }
}
