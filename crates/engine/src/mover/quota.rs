//! Lets whole messages through, up to so many bytes.

use bytes::Bytes;

use crate::broker::Piece;

/// It counts all of a message's pieces, which are never smaller than its body.
pub struct Quota {
    /// None once a message has not fitted.
    left: Option<u64>,
    /// The start of a message that has not ended.
    begun: Vec<u8>,
}

impl Quota {
    pub fn new(bytes: u64) -> Self {
        Self { left: Some(bytes), begun: Vec::new() }
    }

    /// The messages that end among these pieces and fit, and how many those are. None once no more will.
    pub fn admit(&mut self, mut pieces: &[u8]) -> Option<(Bytes, u64)> {
        self.left?;
        let (mut fitting, mut messages) = (Vec::new(), 0);
        while let Some((piece, left)) = Piece::take(&mut pieces).zip(self.left) {
            piece.write(&mut self.begun);
            if piece.last {
                self.left = left.checked_sub(self.begun.len() as u64);
                if self.left.is_some() {
                    fitting.append(&mut self.begun);
                    messages += 1;
                }
            }
        }
        Some((fitting.into(), messages))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each takes 10 bytes.
    fn pieces(lasts: &[bool]) -> Vec<u8> {
        let mut pieces = Vec::new();
        lasts.iter().for_each(|&last| Piece { contents: b"123456", last }.write(&mut pieces));
        pieces
    }

    #[test]
    fn a_message_passes_whole_or_not_at_all_and_none_overtakes_it() {
        let mut quota = Quota::new(45);
        assert_eq!(quota.admit(&pieces(&[true, false])), Some((pieces(&[true]).into(), 1)));
        assert_eq!(quota.admit(&pieces(&[true, false, true, true])), Some((pieces(&[false, true]).into(), 1)));
        assert_eq!(quota.admit(&pieces(&[true])), None);
    }
}
