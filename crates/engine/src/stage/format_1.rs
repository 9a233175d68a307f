//! Reads the first stored format, whose chunks hold the AMQP frames that would publish each message.

use crate::broker::Piece;

const HEADER: u8 = 2;
const BODY: u8 = 3;

/// Makes a piece of each frame. Adapters know such a message by its first byte, the 1 of a method frame.
#[derive(Default)]
pub struct Frames {
    /// What is still to come of a body, which may span chunks.
    body_left: u64,
}

impl Frames {
    /// None if they are malformed.
    pub fn convert(&mut self, mut frames: &[u8]) -> Option<Vec<u8>> {
        let mut pieces = Vec::with_capacity(frames.len() + frames.len() / 8);
        while !frames.is_empty() {
            let (&[kind, _, _, a, b, c, d], payload) = frames.split_first_chunk()?;
            let size = u32::from_be_bytes([a, b, c, d]);
            match kind {
                HEADER => self.body_left = u64::from_be_bytes(*payload.get(4..)?.first_chunk()?),
                BODY => self.body_left = self.body_left.checked_sub(size.into())?,
                _ => {}
            }
            let contents = frames.split_off(..size as usize + 8)?;
            Piece { contents, last: matches!(kind, HEADER | BODY) && self.body_left == 0 }.write(&mut pieces);
        }
        Some(pieces)
    }
}
