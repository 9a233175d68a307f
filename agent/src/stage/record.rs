//! A chunk as it is stored: its length, its checksum, and its protobuf encoding.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use quorate_proto::v1::Chunk;

pub const PREFIX_BYTES: usize = 8;
/// A full chunk and the largest frame.
pub const MAX_BYTES: usize = 17 << 20;

const FRAMES_FIELD: u32 = 4;

/// The frames are given apart from the chunk, so that they are copied only once.
pub fn encode(chunk: &Chunk, frames: &[u8]) -> Bytes {
    let mut record = Vec::with_capacity(2 * PREFIX_BYTES + chunk.encoded_len() + frames.len());
    record.extend([0; PREFIX_BYTES]);
    record.extend(chunk.encode_to_vec());
    encode_key(FRAMES_FIELD, WireType::LengthDelimited, &mut record);
    encode_varint(frames.len() as u64, &mut record);
    record.extend_from_slice(frames);
    let (prefix, payload) = record.split_at_mut(PREFIX_BYTES);
    prefix[..4].copy_from_slice(&(payload.len() as u32).to_be_bytes());
    prefix[4..].copy_from_slice(&crc32fast::hash(payload).to_be_bytes());
    record.into()
}

/// The length of the whole record that starts with this prefix, if it can be one. Zeroed space is not.
pub fn length(&[a, b, c, d, ..]: &[u8; PREFIX_BYTES]) -> Option<usize> {
    let payload = u32::from_be_bytes([a, b, c, d]) as usize;
    (1..=MAX_BYTES - PREFIX_BYTES).contains(&payload).then_some(PREFIX_BYTES + payload)
}

/// None when it is damaged.
pub fn decode(record: &Bytes) -> Option<Chunk> {
    let (prefix, payload) = record.split_first_chunk()?;
    let sound = length(prefix)? == record.len() && prefix[4..] == crc32fast::hash(payload).to_be_bytes();
    Chunk::decode(record.slice(PREFIX_BYTES..)).ok().filter(|_| sound)
}

/// Continues a segment's checksum over more frames.
pub fn chain(checksum: u32, frames: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    hasher.update(frames);
    hasher.finalize()
}
