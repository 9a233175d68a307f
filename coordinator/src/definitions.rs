//! Loads a definitions file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use quorate_core::definitions::{Definitions, MAX_FILE_BYTES, check_size, interpret};

pub fn read(path: &Path) -> Result<Definitions> {
    load(path)
        .and_then(|bytes| interpret(&bytes))
        .with_context(|| format!("cannot read definitions from {}", path.display()))
}

fn load(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    check_size(file.metadata()?.len())?;
    // A pipe has no length to ask for.
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_oversize_file_is_refused_unread() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(super::MAX_FILE_BYTES + 1).unwrap();
        assert!(format!("{:#}", super::read(file.path()).unwrap_err()).contains("larger than 256 MiB"));
    }
}
