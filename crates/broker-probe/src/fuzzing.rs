//! The body of a fuzz target.

use bytes::BytesMut;

use crate::packet::{self, Packet};

/// Reads the bytes as a session reads what the probe sends.
pub fn packets(bytes: &[u8]) {
    let mut buffer = BytesMut::from(bytes);
    while let Ok(Some(packet)) = packet::take(&mut buffer) {
        let _ = Packet::parse(packet);
    }
}
