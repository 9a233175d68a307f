//! Frames, and the fields inside them.

use super::error::AmqpError;

/// Bodies come in frames of 128 KiB. Only a header can be larger, and a client rarely manages that.
const MAX_PAYLOAD_BYTES: usize = 16 << 20;
const PREFIX_BYTES: usize = 7;
const END: u8 = 0xCE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub channel: u16,
    pub payload: &'a [u8],
    /// The whole frame, as it is sent.
    pub raw: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame that `bytes` starts with, or None if more bytes are needed.
    pub fn first(bytes: &'a [u8]) -> Result<Option<Self>, AmqpError> {
        let Some((&[kind, high, low, a, b, c, d], rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let kind = match kind {
            1 => Kind::Method,
            2 => Kind::Header,
            3 => Kind::Body,
            8 => Kind::Heartbeat,
            _ => return Err(AmqpError::Malformed("unknown frame type")),
        };
        let (channel, size) = (u16::from_be_bytes([high, low]), u32::from_be_bytes([a, b, c, d]) as usize);
        match rest.get(size) {
            _ if size > MAX_PAYLOAD_BYTES => Err(AmqpError::Malformed("a frame is above the limit of 16 MiB")),
            None => Ok(None),
            Some(&END) => Ok(Some(Self { kind, channel, payload: &rest[..size], raw: &bytes[..=PREFIX_BYTES + size] })),
            Some(_) => Err(AmqpError::Malformed("a frame has no end")),
        }
    }

    /// Appends a frame whose payload `fill` appends. It is of channel 1 until it is addressed.
    pub fn write(out: &mut Vec<u8>, kind: Kind, fill: impl FnOnce(&mut Vec<u8>)) {
        out.extend_from_slice(&[kind as u8, 0, 1, 0, 0, 0, 0]);
        let start = out.len();
        fill(out);
        let size = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&size.to_be_bytes());
        out.push(END);
    }

    /// Appends part of a body, in frames that a connection with this limit takes.
    pub fn write_body(out: &mut Vec<u8>, body: &[u8], frame_max: usize) {
        for part in body.chunks(frame_max - PREFIX_BYTES - 1) {
            Self::write(out, Kind::Body, |out| out.extend_from_slice(part));
        }
    }
}

/// Gives whole frames their channel.
pub fn address(mut frames: &mut [u8], channel: u16) -> Result<(), AmqpError> {
    while !frames.is_empty() {
        let length = Frame::first(frames)?.ok_or(AmqpError::Malformed("a frame is cut short"))?.raw.len();
        frames[1..3].copy_from_slice(&channel.to_be_bytes());
        frames = &mut frames[length..];
    }
    Ok(())
}

/// Reads a payload's fields from the front.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], AmqpError> {
        self.0.split_off(..count).ok_or(AmqpError::Malformed("a field is cut short"))
    }

    /// A big-endian integer of `width` bytes.
    pub fn number(&mut self, width: usize) -> Result<u64, AmqpError> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn short_string(&mut self) -> Result<&'a [u8], AmqpError> {
        let length = self.number(1)?;
        self.take(length as usize)
    }

    /// Also a table or an array, unopened.
    pub fn long_string(&mut self) -> Result<&'a [u8], AmqpError> {
        let length = self.number(4)?;
        self.take(length as usize)
    }
}
