//! What the probe sends: packets with a length of four bytes, which hold JSON or start with a letter.

use bytes::{Buf, Bytes, BytesMut};
use quorate_core::{Fault, Result};
use quorate_engine::broker::{Batch, Piece};
use quorate_service::MAX_MESSAGE_BYTES;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const PREFIX_BYTES: usize = 4;

/// A packet of a session.
#[derive(Debug, PartialEq)]
pub enum Packet {
    Messages(Batch),
    /// So many messages, from the first on.
    Confirmed(u64),
    Record {
        tag: u64,
        body: Bytes,
    },
    /// The end of a queue's messages, or of a request that has no other answer.
    End,
    Closed,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Ok(T),
    Error { kind: String, text: String },
}

/// The first packet's contents, or None if more bytes are needed.
pub fn take(buffer: &mut BytesMut) -> Result<Option<Bytes>> {
    let Some((&prefix, rest)) = buffer.split_first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
    let length = u32::from_be_bytes(prefix) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(Fault::unavailable("the broker's answer is above the limit of 256 MiB"));
    }
    Ok((length <= rest.len()).then(|| buffer.split_to(PREFIX_BYTES + length).freeze().slice(PREFIX_BYTES..)))
}

pub fn reply<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    match serde_json::from_slice(json) {
        Ok(Reply::Ok(answer)) => Ok(answer),
        Ok(Reply::Error { kind, text }) => Err(match kind.as_str() {
            "login" => Fault::Login(text),
            "not_found" => Fault::NotFound(text),
            "refused" => Fault::Refused(text),
            "stale" => Fault::Stale(text),
            _ => Fault::Unavailable(text),
        }),
        Err(error) => Err(Fault::Unavailable(format!("cannot read the broker's answer: {error}"))),
    }
}

pub fn unexpected() -> Fault {
    Fault::unavailable("the probe sent an unexpected packet")
}

impl Packet {
    /// A failure that the probe reports is an error.
    pub fn parse(mut contents: Bytes) -> Result<Self> {
        if contents.starts_with(b"{") {
            reply::<IgnoredAny>(&contents)?;
        }
        Self::fields(&mut contents).ok_or_else(unexpected)
    }

    fn fields(contents: &mut Bytes) -> Option<Self> {
        Some(match contents.try_get_u8().ok()? {
            b'M' => Self::Messages(checked(Batch {
                messages: contents.try_get_u32().ok()?.into(),
                body_bytes: contents.try_get_u64().ok()?,
                earliest_deadline_ms: Some(contents.try_get_u64().ok()?).filter(|&deadline| deadline != 0),
                pieces: std::mem::take(contents),
                ..Batch::default()
            })?),
            b'K' => Self::Confirmed(contents.try_get_u64().ok()?),
            b'R' => Self::Record { tag: contents.try_get_u64().ok()?, body: std::mem::take(contents) },
            b'E' => Self::End,
            b'C' => Self::Closed,
            _ => return None,
        })
    }
}

/// A batch's count becomes an acknowledgement, so it has to be that of its pieces.
fn checked(batch: Batch) -> Option<Batch> {
    let mut rest = &batch.pieces[..];
    let ended = std::iter::from_fn(|| Piece::take(&mut rest)).filter(|piece| piece.last).count();
    (rest.is_empty() && ended as u64 == batch.messages).then_some(batch)
}
