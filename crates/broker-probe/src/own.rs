//! Quorate's own messages. They are written as the AMQP 0-9-1 frames of a publish, which the probe takes as well as the
//! broker's records.

use quorate_engine::broker::{OwnMessage, Piece};

pub const PLUG_HEADER: &str = "x-quorate-plug";
const RECORD_HEADER: &str = "x-quorate-record";

const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const BODY_FRAME: u8 = 3;
const FRAME_END: u8 = 0xCE;
/// With no exchange, routing key or flag.
const BASIC_PUBLISH: [u8; 9] = [0, 60, 0, 40, 0, 0, 0, 0, 0];
const BASIC_CLASS_AND_WEIGHT: [u8; 4] = [0, 60, 0, 0];
const HEADERS_MODE_PRIORITY: u16 = 0b0011_1000_0000_0000;
const PERSISTENT: u8 = 2;
const PIECE_BYTES: usize = 128 << 10;

pub fn encode(message: OwnMessage<'_>) -> Vec<u8> {
    let (marker, body) = match message {
        OwnMessage::Plug => (PLUG_HEADER, &[][..]),
        OwnMessage::Record(record) => (RECORD_HEADER, record),
    };
    let table = [&[marker.len() as u8], marker.as_bytes(), b"t\x01"].concat();
    let header = [
        &BASIC_CLASS_AND_WEIGHT[..],
        &(body.len() as u64).to_be_bytes(),
        &HEADERS_MODE_PRIORITY.to_be_bytes(),
        &(table.len() as u32).to_be_bytes(),
        &table,
        &[PERSISTENT, u8::MAX],
    ]
    .concat();
    let start = [
        &frame_start(METHOD_FRAME, &BASIC_PUBLISH)[..],
        &BASIC_PUBLISH,
        &[FRAME_END],
        &frame_start(HEADER_FRAME, &header),
        &header,
        &[FRAME_END],
        &frame_start(BODY_FRAME, body),
    ]
    .concat();

    let mut pieces = Vec::with_capacity(body.len() + 1024);
    for contents in [&start[..]].into_iter().chain(body.chunks(PIECE_BYTES)) {
        Piece { contents, last: false }.write(&mut pieces);
    }
    Piece { contents: &[FRAME_END], last: true }.write(&mut pieces);
    pieces
}

fn frame_start(kind: u8, payload: &[u8]) -> [u8; 7] {
    let [a, b, c, d] = (payload.len() as u32).to_be_bytes();
    [kind, 0, 1, a, b, c, d]
}
