//! Quorate's own messages. They have no method frame, since they go to whichever queue they are published to.

use bytes::Bytes;
use quorate_core::Result;
use quorate_engine::broker::{OwnMessage, Piece};
use quorate_engine::stage::record;

use crate::amqp::{AmqpError, Frame, Got, Kind, Properties, write_header};

const PLUG: &str = "x-quorate-plug";
const RECORD: &str = "x-quorate-record";
/// Its body is the record's length, in four bytes with the lowest first, and an LZ4 block.
const PACKED_RECORD: &str = "x-quorate-record-lz4";

pub fn encode(message: OwnMessage<'_>) -> Vec<u8> {
    match message {
        OwnMessage::Plug => pieces(PLUG, &[]),
        OwnMessage::Record(record) => match lz4_flex::block::compress_prepend_size(record) {
            packed if packed.len() < record.len() => pieces(PACKED_RECORD, &packed),
            _ => pieces(RECORD, record),
        },
    }
}

fn pieces(marker: &str, body: &[u8]) -> Vec<u8> {
    let (mut frame, mut pieces) = (Vec::new(), Vec::new());
    write_header(&mut frame, marker, body.len());
    Piece { contents: &frame, last: body.is_empty() }.write(&mut pieces);
    if !body.is_empty() {
        frame.clear();
        Frame::write(&mut frame, Kind::Body, |frame| frame.extend_from_slice(body));
        Piece { contents: &frame, last: true }.write(&mut pieces);
    }
    pieces
}

pub fn is_plug(got: &Got) -> std::result::Result<bool, AmqpError> {
    Properties::parse(&got.header)?.has_header(PLUG)
}

/// What cannot be unpacked is given as it is, and fails its checksum.
pub fn record(got: Got) -> Result<Bytes> {
    let is_packed = Properties::parse(&got.header)?.has_header(PACKED_RECORD)?;
    let block =
        lz4_flex::block::uncompressed_size(&got.body).ok().filter(|(size, _)| is_packed && *size <= record::MAX_BYTES);
    Ok(block.and_then(|(size, block)| lz4_flex::block::decompress(block, size).ok()).unwrap_or(got.body).into())
}
