//! A stretch of a journal's bytes, as one global parameter holds it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use quorate_engine::store::StoreError;
use serde_json::{Value, json};

pub const PREFIX: &str = "quorate.journal.";
/// Raise it also when entries gain a meaning that an earlier release would misread.
const FORMAT: u32 = 1;

/// A place in a journal: how many bytes come before it, and their checksum.
pub type Link = (u64, u32);

#[derive(Clone, Message)]
pub struct Content {
    #[prost(uint64, tag = 1)]
    pub start: u64,
    /// The checksum of everything before the start.
    #[prost(fixed32, tag = 2)]
    pub before: u32,
    #[prost(bytes = "vec", tag = 3)]
    pub bytes: Vec<u8>,
    /// The epoch of the entry that ends here. 0 with `entries`.
    #[prost(uint64, tag = 4)]
    pub epoch: u64,
    /// How many entries the journal has here, or 0 if the write goes on in the next part.
    #[prost(uint64, tag = 5)]
    pub entries: u64,
    /// It replaces other parts, so the journal is known to reach its end.
    #[prost(bool, tag = 6)]
    pub merged: bool,
}

/// Its name holds its checksum, so that no late write of any process can replace it with another.
pub struct Part {
    pub name: String,
    pub content: Content,
    pub end: Link,
}

impl Part {
    pub fn new(run: &str, content: Content) -> Self {
        let mut checksum = crc32fast::Hasher::new_with_initial(content.before);
        checksum.update(&content.bytes);
        let end = (content.start.saturating_add(content.bytes.len() as u64), checksum.finalize());
        let name =
            format!("{PREFIX}{run}.{}-{}.{:08x}", content.start, end.0, crc32fast::hash(&content.encode_to_vec()));
        Self { name, content, end }
    }

    pub fn start(&self) -> Link {
        (self.content.start, self.content.before)
    }

    /// As `JournalHead` has it. None if no write ends here.
    pub fn head(&self) -> Option<(u64, u64)> {
        (self.content.entries > 0).then_some((self.content.epoch, self.content.entries))
    }

    pub fn to_value(&self) -> Value {
        json!({ "format": FORMAT, "part": BASE64_STANDARD.encode(self.content.encode_to_vec()) })
    }

    pub fn from_value(run: &str, name: &str, value: &Value) -> Result<Self, StoreError> {
        let format = value.get("format").and_then(Value::as_u64).and_then(|format| u32::try_from(format).ok());
        if let Some(newer) = format.filter(|&format| format > FORMAT) {
            return Err(StoreError::Version(newer, FORMAT));
        }
        let bytes = value.get("part").and_then(Value::as_str).and_then(|text| BASE64_STANDARD.decode(text).ok());
        let part = bytes.and_then(|bytes| Content::decode(&*bytes).ok()).map(|content| Self::new(run, content));
        part.filter(|part| part.name == name).ok_or_else(|| damaged(run, &format!("{name} fails its checksum")))
    }
}

/// The run that a parameter of this name belongs to.
pub fn run_of(name: &str) -> Option<&str> {
    Some(name.strip_prefix(PREFIX)?.split_once('.')?.0)
}

/// There is no other copy to turn to, and going on without it would overlook a run that may hold messages.
pub fn damaged(run: &str, how: &str) -> StoreError {
    StoreError::Elsewhere(format!(
        "the journal of run {run} is damaged in the broker: {how}; import the global parameters {PREFIX}{run}.* from a \
         definitions export, or, if that run has ended, delete them"
    ))
}
