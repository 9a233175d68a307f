//! The broker's management API, for setting up tests and judging them.

use anyhow::{Result, anyhow, ensure};
use reqwest::{Method, Url};
use serde_json::Value;

use crate::wait::patience;
use crate::{PASSWORD, USERNAME};

/// Paths are given as their segments after `/api`, so names need no escaping.
#[derive(Clone)]
pub struct Management {
    pub url: String,
    http: reqwest::Client,
}

pub fn loopback_http() -> reqwest::ClientBuilder {
    quorate_service::transport::http_client().no_proxy().tls_certs_only([])
}

impl Management {
    pub(crate) fn new(port: u16) -> Result<Self> {
        // A pooled connection would outlive its test's runtime, and hide a suspended listener.
        let http = loopback_http().pool_max_idle_per_host(0);
        Ok(Self { url: format!("http://127.0.0.1:{port}"), http: http.timeout(patience()).build()? })
    }

    pub async fn get(&self, path: &[&str]) -> Result<Value> {
        self.request(Method::GET, path, None, None).await
    }

    /// Lists objects as they are now, without the statistics that lag.
    pub async fn list(&self, path: &[&str]) -> Result<Vec<Value>> {
        let query = Some("disable_stats=true&enable_queue_totals=true");
        Ok(serde_json::from_value(self.request(Method::GET, path, query, None).await?)?)
    }

    pub async fn put(&self, path: &[&str], body: Value) -> Result<()> {
        self.request(Method::PUT, path, None, Some(body)).await.map(drop)
    }

    pub async fn post(&self, path: &[&str], body: Value) -> Result<Value> {
        self.request(Method::POST, path, None, Some(body)).await
    }

    pub async fn delete(&self, path: &[&str]) -> Result<()> {
        self.request(Method::DELETE, path, None, None).await.map(drop)
    }

    async fn request(&self, method: Method, path: &[&str], query: Option<&str>, body: Option<Value>) -> Result<Value> {
        let mut url = Url::parse(&self.url)?;
        url.path_segments_mut().map_err(|()| anyhow!("{} takes no path", self.url))?.push("api").extend(path);
        url.set_query(query);
        let mut request = self.http.request(method.clone(), url.clone()).basic_auth(USERNAME, Some(PASSWORD));
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.send().await?;
        let (status, reply) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{method} {url} gave {status}: {reply}");
        Ok(if reply.is_empty() { Value::Null } else { serde_json::from_str(&reply)? })
    }
}
