//! EC2's query API: signing, errors and retries.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use bytes::Bytes;
use quorate_engine::Backoff;
use quorate_service::transport::is_loopback_host;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, IMDSv2RegionProvider, RequestSigner, SharedConfig};
use reqsign_core::{Context, Env, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::SnapshotArgs;
use super::host::Host;

const API_VERSION: &str = "2016-11-15";
/// Longer than the 15 seconds that EC2 wants between two snapshots of one volume.
const RETRY_FOR: Duration = Duration::from_secs(30);
/// Trying again at once would only prolong throttling.
pub const PAUSES: Backoff = Backoff::between(Duration::from_millis(250), Duration::from_secs(4));
const THROTTLING_CODES: [&str; 4] =
    ["RequestLimitExceeded", "Throttling", "ThrottlingException", "SnapshotCreationPerVolumeRateExceeded"];

pub struct Ec2 {
    host: Host,
    context: Context,
    region: Option<String>,
    endpoint: Option<String>,
    /// Made on first use, so that the agent starts even while AWS cannot be reached.
    session: OnceCell<(String, Signer<Credential>)>,
}

/// An error that EC2 itself gave.
#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(rename_all = "PascalCase")]
#[error("EC2 answered {status} {code}: {message}")]
pub struct Refusal {
    #[serde(skip)]
    status: u16,
    code: String,
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorReply {
    errors: ErrorList,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorList {
    error: Vec<Refusal>,
}

impl Refusal {
    fn read(status: u16, body: &str) -> Self {
        let first = quick_xml::de::from_str(body).ok().and_then(|all: ErrorReply| all.errors.error.into_iter().next());
        Self { status, ..first.unwrap_or_default() }
    }

    pub fn is_missing_snapshot(&self) -> bool {
        self.code == "InvalidSnapshot.NotFound"
    }

    fn may_pass(&self) -> bool {
        self.status >= 500 || self.status == 429 || THROTTLING_CODES.contains(&self.code.as_str())
    }
}

impl Ec2 {
    pub fn new(args: &SnapshotArgs, environment: impl Env) -> anyhow::Result<Self> {
        if let Some(endpoint) = &args.ebs_endpoint {
            let url = reqwest::Url::parse(endpoint).with_context(|| format!("--ebs-endpoint {endpoint}"))?;
            let local = url.host_str().is_some_and(is_loopback_host);
            ensure!(local || url.scheme() == "https", "--ebs-endpoint {endpoint} is beyond loopback: use https://");
        }
        let host = Host::new()?;
        let context = Context::new()
            .with_crypto(RustCryptoProvider::new())
            .with_env(environment)
            .with_file_read(host.clone())
            .with_http_send(host.clone());
        let (region, endpoint) = (args.ebs_region.clone(), args.ebs_endpoint.clone());
        Ok(Self { host, context, region, endpoint, session: OnceCell::new() })
    }

    /// One attempt.
    pub async fn call<T: DeserializeOwned>(&self, action: &str, parameters: &[(&str, &str)]) -> anyhow::Result<T> {
        let (endpoint, signer) = self.session.get_or_try_init(|| self.open_session()).await?;
        let body = serde_urlencoded::to_string([&[("Action", action), ("Version", API_VERSION)], parameters].concat())?;
        let digest = self.context.crypto_provider()?.sha256(body.as_bytes())?;
        let (mut head, body) = http::Request::post(endpoint)
            .header(http::header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header("x-amz-content-sha256", digest.map(|byte| format!("{byte:02x}")).concat())
            .body(Bytes::from(body))?
            .into_parts();
        let remedy = "found no AWS credentials: give the instance a role, or set AWS_ACCESS_KEY_ID and its secret";
        signer.sign(&mut head, None).await.context(remedy)?;
        let reply = self.host.send(http::Request::from_parts(head, body)).await?;
        let text = String::from_utf8_lossy(reply.body());
        if !reply.status().is_success() {
            return Err(Refusal::read(reply.status().as_u16(), &text)).context(action.to_owned());
        }
        quick_xml::de::from_str(&text).with_context(|| format!("cannot read EC2's answer to {action}"))
    }

    async fn open_session(&self) -> anyhow::Result<(String, Signer<Credential>)> {
        let unknown = "the AWS region is unknown: give --ebs-region";
        let region = match &self.region {
            Some(region) => region.clone(),
            None => {
                let sources = SharedConfig::new().with_imds(IMDSv2RegionProvider::new());
                sources.resolve_region(&self.context).await.context(unknown)?.context(unknown)?
            }
        };
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = self.endpoint.clone().unwrap_or_else(|| format!("https://ec2.{region}.{domain}/"));
        let signer = RequestSigner::new("ec2", &region);
        Ok((endpoint, Signer::new(self.context.clone(), DefaultCredentialProvider::new(), signer)))
    }
}

/// Tries again after throttling, a fault of EC2's or a network error, with growing pauses of random length.
pub async fn retrying<T, F: Future<Output = anyhow::Result<T>>>(attempt: impl Fn() -> F) -> anyhow::Result<T> {
    let may_pass = |error: &anyhow::Error| {
        error.is::<reqwest::Error>() || error.downcast_ref::<Refusal>().is_some_and(Refusal::may_pass)
    };
    let (deadline, mut waits) = (Instant::now() + RETRY_FOR, PAUSES);
    loop {
        match attempt().await {
            Err(error) if may_pass(&error) && Instant::now() < deadline => tracing::warn!("will retry: {error:#}"),
            outcome => return outcome,
        }
        sleep(waits.next_wait().mul_f64(rand::random_range(0.5..1.0))).await;
    }
}
