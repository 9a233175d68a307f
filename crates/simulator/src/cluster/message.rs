//! A message, and its form as pieces.

use bytes::Bytes;
use quorate_core::{Fault, Result};
use quorate_engine::broker::Piece;

/// A kind and a deadline.
const HEADER_BYTES: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Client,
    Plug,
    Record,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub kind: Kind,
    pub body: Bytes,
    /// In milliseconds since 1970.
    pub deadline: Option<u64>,
    pub redelivered: bool,
    /// Rises with each message that its queue takes.
    pub(super) place: u64,
}

impl Message {
    pub(super) fn new(kind: Kind, body: Bytes) -> Self {
        Self { kind, body, deadline: None, redelivered: false, place: 0 }
    }

    /// Each of at most so many bytes, and with its prefix.
    pub(super) fn pieces(&self, piece_bytes: usize) -> Vec<Vec<u8>> {
        let whole = [&[self.kind as u8][..], &self.deadline.unwrap_or(0).to_be_bytes(), &self.body].concat();
        let count = whole.len().div_ceil(piece_bytes);
        let piece = |(number, contents)| {
            let mut piece = Vec::new();
            Piece { contents, last: number == count }.write(&mut piece);
            piece
        };
        (1..).zip(whole.chunks(piece_bytes)).map(piece).collect()
    }
}

/// Joins pieces into messages again.
#[derive(Default)]
pub(super) struct Assembler(Vec<u8>);

impl Assembler {
    pub fn add(&mut self, mut pieces: &[u8]) -> Result<Vec<Message>> {
        let malformed = || Fault::Refused("these are not the pieces of a message".into());
        let mut messages = Vec::new();
        while !pieces.is_empty() {
            let piece = Piece::take(&mut pieces).ok_or_else(malformed)?;
            self.0.extend_from_slice(piece.contents);
            if piece.last {
                let whole = Bytes::from(std::mem::take(&mut self.0));
                let &[kind, deadline @ ..] = whole.first_chunk::<HEADER_BYTES>().ok_or_else(malformed)?;
                let kind = *[Kind::Client, Kind::Plug, Kind::Record].get(usize::from(kind)).ok_or_else(malformed)?;
                let deadline = Some(u64::from_be_bytes(deadline)).filter(|&deadline| deadline > 0);
                messages.push(Message { deadline, ..Message::new(kind, whole.slice(HEADER_BYTES..)) });
            }
        }
        Ok(messages)
    }
}
