//! One run's entries, and the chain of parts that stores them.

use std::sync::Arc;

use prost::Message;
use quorate_engine::store::StoreError;
use quorate_proto::v1::Entry;
use quorate_proto::v1::entry::Event;

use super::part::{Content, Link, Part, damaged};

/// In base64 that stays under the megabyte to which proxies commonly limit a request.
pub const PART_BYTES: u64 = 512 << 10;
/// Every write lists the parts, so they are merged when there are this many more than the bytes need.
const MAX_SPARE_PARTS: usize = 32;

#[derive(Default)]
pub struct Journal {
    pub entries: Vec<Entry>,
    pub parts: Vec<Arc<Part>>,
    /// This process has written to it, and so knows better than a broker that has none of it.
    pub is_own: bool,
}

impl Journal {
    /// The latest journal that the stored parts end, if they end one. `known` parts may fill its gaps.
    pub fn assemble(run: &str, stored: &[Arc<Part>], known: &[Arc<Part>]) -> Result<Option<Self>, StoreError> {
        let last = stored.iter().filter(|part| part.head().is_some()).max_by_key(|part| part.head());
        let mut link = last.map_or(Link::default(), |part| part.end);
        if stored.iter().any(|part| part.content.merged && part.end.0 > link.0) {
            return Err(damaged(run, "its end is missing"));
        }
        let mut parts: Vec<Arc<Part>> = Vec::new();
        while link.0 > 0 {
            let fits = |part: &&Arc<Part>| {
                part.end == link && part.start().0 < link.0 && !(parts.is_empty() && part.head().is_none())
            };
            let part = stored.iter().chain(known).filter(fits).min_by_key(|part| part.start());
            let part =
                part.ok_or_else(|| damaged(run, &format!("the part that ends at byte {} is missing", link.0)))?;
            link = part.start();
            parts.push(part.clone());
        }
        parts.reverse();
        let mut journal = Self { parts, ..Self::default() };
        let bytes = journal.bytes();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let entry = Entry::decode_length_delimited(&mut rest);
            journal.entries.push(entry.map_err(|_| damaged(run, "an entry cannot be read"))?);
        }
        Ok(last.map(|_| journal))
    }

    pub fn head(&self) -> (u64, u64) {
        (self.entries.last().map_or(0, |entry| entry.epoch), self.entries.len() as u64)
    }

    /// Those of a write's entries that it does not hold yet. All writes are of one log, so none may differ from it.
    pub fn lacking<'a>(&self, run: &str, position: u64, entries: &'a [Entry]) -> Result<&'a [Entry], StoreError> {
        let held = self.entries.get(position as usize..).ok_or_else(|| StoreError::Gap(run.into(), position))?;
        if held.iter().zip(entries).any(|(held, given)| held != given) {
            return Err(StoreError::Superseded(run.into()));
        }
        Ok(entries.get(held.len()..).unwrap_or_default())
    }

    /// The parts that would add these entries.
    pub fn parts_for(&self, run: &str, entries: &[Entry]) -> Vec<Arc<Part>> {
        let bytes: Vec<u8> = entries.iter().flat_map(Entry::encode_length_delimited_to_vec).collect();
        let head = (entries.last().map_or(0, |entry| entry.epoch), (self.entries.len() + entries.len()) as u64);
        cut(run, self.end(), &bytes, head, false)
    }

    /// Takes the fewest parts, if the run has stopped or has too many.
    pub fn merge(&mut self, run: &str) {
        let has_stopped = self.entries.last().is_some_and(|entry| matches!(entry.event, Some(Event::Stopped(_))));
        let spare = self.parts.len().saturating_sub(self.end().0.div_ceil(PART_BYTES) as usize);
        if spare > if has_stopped { 0 } else { MAX_SPARE_PARTS } {
            self.parts = cut(run, Link::default(), &self.bytes(), self.head(), true);
        }
    }

    fn end(&self) -> Link {
        self.parts.last().map_or(Link::default(), |part| part.end)
    }

    fn bytes(&self) -> Vec<u8> {
        self.parts.iter().map(|part| &part.content.bytes[..]).collect::<Vec<_>>().concat()
    }
}

/// Cuts at multiples of the limit, so that a merge finds the full parts of the one before it in place.
fn cut(run: &str, mut link: Link, mut rest: &[u8], head: (u64, u64), merged: bool) -> Vec<Arc<Part>> {
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let bytes;
        (bytes, rest) = rest.split_at(rest.len().min((PART_BYTES - link.0 % PART_BYTES) as usize));
        let (epoch, entries) = if rest.is_empty() { head } else { (0, 0) };
        let part =
            Part::new(run, Content { start: link.0, before: link.1, bytes: bytes.into(), epoch, entries, merged });
        link = part.end;
        parts.push(Arc::new(part));
    }
    parts
}
