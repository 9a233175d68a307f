//! What every call that leaves a process goes through, on its way out and back.

use async_trait::async_trait;
use quorate_core::{Fault, Result};

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub name: &'static str,
    /// The queue, spool or run that it is about.
    pub subject: &'a str,
}

/// Time passes here, and faults strike. An error stands for a request or a reply that is lost.
#[async_trait]
pub trait Gate: Send + Sync {
    async fn before(&self, call: Call<'_>) -> Result<()>;

    async fn after(&self, call: Call<'_>, failure: Option<&Fault>) -> Result<()>;
}

impl dyn Gate {
    pub async fn around<T>(
        &self,
        name: &'static str,
        subject: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let call = Call { name, subject };
        self.before(call).await?;
        let outcome = work.await;
        self.after(call, outcome.as_ref().err()).await?;
        outcome
    }
}
