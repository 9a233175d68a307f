//! Logs and signals, the same in both processes.

use std::io::{IsTerminal, stderr};

use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Logging {
    /// How to write logs to standard error. RUST_LOG sets their level
    #[arg(long, value_enum, default_value_t, value_name = "FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Logging {
    pub fn init(&self) {
        self.init_with("info");
    }

    /// With this directive where RUST_LOG gives none.
    pub fn init_with(&self, directive: &str) {
        let usual = directive.parse().unwrap_or(LevelFilter::INFO.into());
        let filter = EnvFilter::builder().with_default_directive(usual).from_env_lossy();
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
        // It fails only when called twice, and the first call then stands.
        let _ = match self.log_format {
            LogFormat::Text => logs.with_ansi(stderr().is_terminal()).try_init(),
            LogFormat::Json => logs.json().flatten_event(true).with_current_span(false).try_init(),
        };
    }
}

/// Resolves on SIGTERM or SIGINT. Signals are caught from this call on, not only once the future is polled.
pub fn shutdown_signal() -> impl Future<Output = ()> + Send {
    let signals = (signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    async {
        // Without handlers a signal ends the process at once, which a run survives too.
        let (Ok(mut terminate), Ok(mut interrupt)) = signals else { return std::future::pending().await };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
