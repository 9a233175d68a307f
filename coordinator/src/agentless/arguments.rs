//! The settings of a command that reaches the broker itself.

use std::path::{self, PathBuf};

use anyhow::Context;
use quorate_broker_amqp::Trust;
use quorate_service::transport::SecurityArgs;

#[derive(clap::Args)]
pub struct BrokerArgs {
    /// Work with no agents, through this management API. Give its path prefix if it has one
    #[arg(long, env = "QUORATE_BROKER", value_name = "URL")]
    pub broker: Option<String>,
    /// With --broker: where it takes AMQP connections [default: the same host, at the port that it names]
    #[arg(long, value_name = "URL")]
    pub amqp_url: Option<String>,
    /// Where a coordinator of agents keeps its journal, and --broker keeps spools [default with --broker:
    /// ~/.local/state/quorate]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl BrokerArgs {
    /// Commands share it: each spool is named after its run.
    pub(super) fn state_directory(&self) -> anyhow::Result<PathBuf> {
        let of_user = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let of_user = of_user.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".local/state"));
        path::absolute(self.state_dir.clone().unwrap_or(of_user.join("quorate"))).context("cannot use --state-dir")
    }

    pub fn trust(security: &SecurityArgs) -> Trust {
        Trust {
            ca_file: security.tls_ca_cert_file.clone(),
            cert_file: security.tls_cert_file.clone(),
            key_file: security.tls_key_file.clone(),
        }
    }
}
