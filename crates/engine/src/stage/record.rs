//! A chunk as it is stored: its length, its checksum, and its protobuf encoding.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use quorate_proto::v1::Chunk;

pub(super) const PREFIX_BYTES: usize = 8;
/// A full chunk and the largest batch.
pub const MAX_BYTES: usize = 17 << 20;

const PIECES_FIELD: u32 = 8;

/// The pieces are given apart from the chunk, so that they are copied only once.
pub(super) fn encode(chunk: &Chunk, pieces: &[Bytes]) -> Bytes {
    let length: usize = pieces.iter().map(Bytes::len).sum();
    let mut record = Vec::with_capacity(2 * PREFIX_BYTES + chunk.encoded_len() + length);
    record.extend([0; PREFIX_BYTES]);
    record.extend(chunk.encode_to_vec());
    encode_key(PIECES_FIELD, WireType::LengthDelimited, &mut record);
    encode_varint(length as u64, &mut record);
    pieces.iter().for_each(|pieces| record.extend_from_slice(pieces));
    let (prefix, payload) = record.split_at_mut(PREFIX_BYTES);
    prefix[..4].copy_from_slice(&(payload.len() as u32).to_be_bytes());
    prefix[4..].copy_from_slice(&crc32fast::hash(payload).to_be_bytes());
    record.into()
}

/// The length of the whole record that starts with this prefix, if it can be one. Zeroed space is not.
pub(super) fn length(&[a, b, c, d, ..]: &[u8; PREFIX_BYTES]) -> Option<usize> {
    let payload = u32::from_be_bytes([a, b, c, d]) as usize;
    (1..=MAX_BYTES - PREFIX_BYTES).contains(&payload).then_some(PREFIX_BYTES + payload)
}

/// None when it is damaged.
pub fn decode(record: &Bytes) -> Option<Chunk> {
    let (prefix, payload) = record.split_first_chunk()?;
    let sound = length(prefix)? == record.len() && prefix[4..] == crc32fast::hash(payload).to_be_bytes();
    Chunk::decode(record.slice(PREFIX_BYTES..)).ok().filter(|_| sound)
}

/// All that a resumed drain needs of a chunk.
pub fn without_messages(chunk: Chunk) -> Chunk {
    Chunk { frames: Bytes::new(), pieces: Bytes::new(), ..chunk }
}

/// Chunks sort by this.
pub(super) fn place(chunk: &Chunk) -> (u32, u32) {
    (chunk.segment, chunk.sequence)
}

/// Continues a segment's checksum over more messages.
pub(super) fn chain<'a>(checksum: u32, parts: impl IntoIterator<Item = &'a Bytes>) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    parts.into_iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}
