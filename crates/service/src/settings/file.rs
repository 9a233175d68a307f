//! Files that hold settings, secrets or certificates.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a small file that a person wrote.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text))
        .with_context(|| path.display().to_string())?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "{} is larger than the limit of 1 MiB", path.display());
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
