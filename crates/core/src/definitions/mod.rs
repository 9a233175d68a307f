//! Reads a definitions file, from RabbitMQ 3.6 onward, as an import would: into one inventory for each virtual host.

mod export;
mod import;
mod inventories;
mod json;
mod limits;
mod notes;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow, ensure};
use encoding_rs::UTF_8;
use quorate_proto::v1::Inventory;

use export::Export;
pub use import::value;
use json::{Object, without_quotation};
use notes::Notes;

/// Nearly three times the export of 100,000 queues with 500,000 bindings.
pub const MAX_FILE_BYTES: u64 = 256 << 20;
const HOW_TO_EXPORT: &str = "make one with: rabbitmqctl export_definitions FILE";

#[derive(Debug)]
pub struct Definitions {
    /// The export of a single host does not name it: its inventory's host has an empty name.
    pub inventories: Vec<Inventory>,
    /// Where an import makes something other than the file seems to say.
    pub notes: Vec<String>,
}

pub fn check_size(bytes: u64) -> Result<()> {
    ensure!(bytes <= MAX_FILE_BYTES, "it is larger than {} MiB; {}", MAX_FILE_BYTES >> 20, limits::REMEDY);
    Ok(())
}

#[cfg(test)]
pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<Inventory>> {
    Ok(interpret(bytes)?.inventories)
}

pub fn interpret(bytes: &[u8]) -> Result<Definitions> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it as UTF-8");
    ensure!(!text.trim().is_empty(), "it is empty; {HOW_TO_EXPORT}");
    let parsed = limits::check_file(&text).and_then(|()| serde_json::from_str::<Object<Export>>(&text));
    let Object(export) = parsed.map_err(|error| anyhow!(without_quotation(&error)))?;
    let is_export = export.queues.is_some() || export.vhosts.is_some() || export.policies.is_some();
    ensure!(is_export, "it lists no queues, policies or virtual hosts, so it is not an export; {HOW_TO_EXPORT}");
    let mut notes = Notes::default();
    let inventories = inventories::split(export, &mut notes)?;
    Ok(Definitions { inventories, notes: notes.lines().collect() })
}
