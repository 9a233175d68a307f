//! Snapshots by the operator's own commands. They come from the agent's settings, never from a request.

use std::{ffi::OsStr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use super::{SnapshotArgs, plain_word};

const TIME_LIMIT: Duration = Duration::from_secs(300);
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

pub struct Commands {
    take: String,
    delete: String,
    pending: Option<String>,
}

impl Commands {
    pub fn new(args: &SnapshotArgs) -> anyhow::Result<Option<Self>> {
        let pending = args.snapshot_pending_command.clone();
        match (args.snapshot_command.clone(), args.snapshot_delete_command.clone()) {
            (Some(take), Some(delete)) => Ok(Some(Self { take, delete, pending })),
            (None, None) if pending.is_none() => Ok(None),
            _ => bail!("snapshots by command need both --snapshot-command and --snapshot-delete-command"),
        }
    }

    pub async fn in_progress(&self) -> anyhow::Result<Vec<String>> {
        let Some(script) = &self.pending else { return Ok(Vec::new()) };
        run(script, &[], TIME_LIMIT).await.context("--snapshot-pending-command")
    }

    pub async fn take(&self, label: &str, node: &str, data_dir: &Path) -> anyhow::Result<Vec<String>> {
        let variables =
            [("SNAPSHOT_LABEL", label.as_ref()), ("SNAPSHOT_NODE", node.as_ref()), ("SNAPSHOT_DIR", data_dir.as_ref())];
        let ids = run(&self.take, &variables, TIME_LIMIT).await.context("--snapshot-command")?;
        for id in &ids {
            plain_word(id)
                .context("--snapshot-command must print only ids: send its other output to standard error")?;
        }
        Ok(if ids.is_empty() { vec![label.to_owned()] } else { ids })
    }

    pub async fn delete(&self, id: &str) -> anyhow::Result<()> {
        run(&self.delete, &[("SNAPSHOT_ID", id.as_ref())], TIME_LIMIT).await.context("--snapshot-delete-command")?;
        Ok(())
    }
}

/// Returns the lines that the script printed.
pub(super) async fn run(script: &str, variables: &[(&str, &OsStr)], limit: Duration) -> anyhow::Result<Vec<String>> {
    let mut command = Command::new("/bin/sh");
    // The agent's password and token are none of the script's business.
    let inherited = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"QUORATE_"));
    command.args(["-c", script]).env_clear().envs(inherited).envs(variables.iter().copied()).process_group(0);
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let (stdout, stderr) = (read_start(child.stdout.take()), read_start(child.stderr.take()));
    let ended = tokio::time::timeout(limit, async {
        // Until it is waited for, the shell keeps its id, so that the kill below cannot hit a stranger.
        let output = tokio::try_join!(stdout, stderr)?;
        std::io::Result::Ok((child.wait().await?, output))
    });
    let Ok(ended) = ended.await else {
        group.map(|group| kill_process_group(group, Signal::KILL)).transpose()?;
        bail!("it did not end within {limit:?}, and was killed");
    };
    let (status, (stdout, stderr)) = ended?;
    ensure!(status.success(), "it ended with {status}: {}", stderr.trim().lines().last().unwrap_or("no message"));
    Ok(stdout.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect())
}

/// Reads a pipe to its end, and keeps the start.
async fn read_start(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut start = Vec::new();
    if let Some(mut pipe) = pipe {
        (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut start).await?;
        tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    }
    Ok(String::from_utf8_lossy(&start).into_owned())
}
