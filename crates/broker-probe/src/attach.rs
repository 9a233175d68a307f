//! Loads the probe into the node, and again whenever the node restarts.
//!
//! `rabbitmqctl` does the loading, so the node is found, and its cookie and TLS distribution are handled, exactly as
//! for the operator. It takes most of a second, which is why no run ever waits for it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::json;
use tokio::{process::Command, sync::watch, time};

use crate::endpoint::Endpoint;

const LOADER: &str = include_str!("../probe/load.eval");
const MODULES: &[&str] = &[
    include_str!("../probe/quorate_audit.erl"),
    include_str!("../probe/quorate_backlog.erl"),
    include_str!("../probe/quorate_browse.erl"),
    include_str!("../probe/quorate_channel.erl"),
    include_str!("../probe/quorate_client.erl"),
    include_str!("../probe/quorate_consume.erl"),
    include_str!("../probe/quorate_consumer.erl"),
    include_str!("../probe/quorate_deadline.erl"),
    include_str!("../probe/quorate_define.erl"),
    include_str!("../probe/quorate_disk.erl"),
    include_str!("../probe/quorate_fence.erl"),
    include_str!("../probe/quorate_frames.erl"),
    include_str!("../probe/quorate_head.erl"),
    include_str!("../probe/quorate_inventory.erl"),
    include_str!("../probe/quorate_json.erl"),
    include_str!("../probe/quorate_label.erl"),
    include_str!("../probe/quorate_ledger.erl"),
    include_str!("../probe/quorate_members.erl"),
    include_str!("../probe/quorate_message.erl"),
    include_str!("../probe/quorate_node.erl"),
    include_str!("../probe/quorate_pieces.erl"),
    include_str!("../probe/quorate_probe.erl"),
    include_str!("../probe/quorate_publish.erl"),
    include_str!("../probe/quorate_queue.erl"),
    include_str!("../probe/quorate_session.erl"),
    include_str!("../probe/quorate_vhost.erl"),
];

/// Comes before the loader. An error message may quote the expression, which must therefore not hold the whole word.
const VERSION_GUARD: &str = r#"case application:get_key(rabbit, vsn) of
    {ok, [Major, $. | _]} when Major >= $4 -> exit(list_to_atom("quorate_" ++ "unsupported"));
    _ -> ok
end"#;
const UNSUPPORTED: &str = "quorate_unsupported";

/// Linux limits one argument to 128 KiB. The command binds nine more to `_1` to `_9`, which leaves the sources 800 KiB.
const ARGUMENT_BYTES: usize = 120 << 10;
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(2);
/// The probe waits 30 s for its agent, which covers a booting broker without another `rabbitmqctl`.
const BOOT_POLLS: u32 = 100;
const BOOT_POLL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub enum Attachment {
    Starting,
    Attached {
        endpoint: Endpoint,
        node: String,
    },
    Failed(String),
    /// The node runs RabbitMQ 4 or later, for which nothing is loaded.
    Unsupported,
}

pub async fn stay_attached(rabbitmqctl: PathBuf, state: watch::Sender<Attachment>) {
    loop {
        let problem = match load(&rabbitmqctl).await {
            Ok(None) => return drop(state.send_replace(Attachment::Unsupported)),
            Ok(Some(endpoint)) => hold(endpoint, &state).await,
            Err(problem) => problem,
        };
        if !matches!(&*state.borrow(), Attachment::Failed(known) if *known == problem) {
            tracing::warn!("{problem}");
        }
        state.send_replace(Attachment::Failed(problem));
        time::sleep(RETRY).await;
    }
}

/// None for a release that the probe is not for.
async fn load(rabbitmqctl: &Path) -> Result<Option<Endpoint>, String> {
    let sources = MODULES.iter().map(|source| BASE64_STANDARD.encode(source)).collect::<Vec<_>>().join(",");
    let parts: Vec<_> = sources.as_bytes().chunks(ARGUMENT_BYTES).map(OsStr::from_bytes).collect();
    let names: Vec<_> = (1..=parts.len()).map(|number| format!("_{number}")).collect();
    let mut command = Command::new(rabbitmqctl);
    command.arg("eval").arg(format!("{VERSION_GUARD},\nParts = [{}],\n{LOADER}", names.join(","))).args(parts);
    command.stdin(Stdio::null()).kill_on_drop(true);
    let output = time::timeout(LOAD_TIMEOUT, command.output())
        .await
        .map_err(|_| "rabbitmqctl did not answer: check that the node is responsive".to_owned())?
        .map_err(|error| {
            format!("cannot run {}: {error}; add it to PATH or give --rabbitmqctl", rabbitmqctl.display())
        })?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    if stderr.contains(UNSUPPORTED) {
        return Ok(None);
    }
    parse_endpoint(&stdout).map(Some).ok_or_else(|| {
        let lines = || stderr.lines().chain(stdout.lines()).map(str::trim).filter(|line| line.len() > "Error:".len());
        let cause = lines().find(|line| line.starts_with("Error")).or(lines().next()).unwrap_or("no output");
        let cause: String = cause.split(". Please see").next().unwrap_or(cause).chars().take(200).collect();
        format!("rabbitmqctl cannot reach the node ({cause}): start it, and run the agent as the broker's user")
    })
}

fn parse_endpoint(output: &str) -> Option<Endpoint> {
    let (port, secret) = output.split_once("quorate-probe ")?.1.split_once('"')?.0.split_once(' ')?;
    Some(Endpoint { port: port.parse().ok()?, secret: secret.into() })
}

/// Keeps the probe's listener alive. Returns why it ended.
async fn hold(endpoint: Endpoint, state: &watch::Sender<Attachment>) -> String {
    #[derive(Deserialize)]
    struct Attached {
        node: String,
    }

    let mut polls = 0;
    let (Attached { node }, mut anchor) = loop {
        match endpoint.request(&json!({"op": "attach"})).await {
            Ok(attached) => break attached,
            Err(fault) if polls == BOOT_POLLS => return fault.to_string(),
            Err(fault) => state.send_replace(Attachment::Failed(fault.to_string())),
        };
        polls += 1;
        time::sleep(BOOT_POLL).await;
    };
    tracing::info!(node, "attached to the broker");
    state.send_replace(Attachment::Attached { endpoint, node: node.clone() });
    let _ = anchor.receive().await;
    format!("{node} has stopped: start it")
}
