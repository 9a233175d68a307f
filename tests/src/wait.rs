//! Waiting for a condition instead of for a time.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

static PATIENCE: OnceLock<Duration> = OnceLock::new();

/// Far more than any single event needs, so that only a hang reaches it.
pub(crate) fn patience() -> Duration {
    let seconds = || std::env::var("QUORATE_TEST_PATIENCE").ok().and_then(|text| text.parse().ok());
    *PATIENCE.get_or_init(|| Duration::from_secs(seconds().unwrap_or(120)))
}

/// For a program whose events are long. It has an effect only before the first wait.
pub fn be_patient_for(patience: Duration) {
    PATIENCE.get_or_init(|| patience);
}

/// Repeats `attempt` until it succeeds, and gives its last error if it never does.
pub async fn eventually<T>(what: &str, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    within(patience(), what, attempt).await
}

pub(crate) async fn within<T>(
    patience: Duration,
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match tokio::time::timeout(patience, attempt()).await.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > patience => {
                return Err(error.context(format!("waited {patience:?} for {what}")));
            }
            // Quick events are seen at once, and slow ones do not lose a core to polling.
            Err(_) => {
                let pause = (started.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(200));
                tokio::time::sleep(pause).await;
            }
        }
    }
}
