//! A message's header and body frames.

use super::error::AmqpError;
use super::frame::{Fields, Frame, Kind};
use super::method::flag;

const BASIC_CLASS: u16 = 60;

/// The little that a copy has to know about a message.
#[derive(Debug, Default, PartialEq)]
pub struct Properties<'a> {
    pub body_size: u64,
    /// The header table, unopened.
    headers: &'a [u8],
    /// Where in the payload the table's length is.
    headers_at: usize,
    /// The message's own TTL. One that is no number reads as 0.
    pub ttl_ms: Option<u64>,
    pub user_id: Option<&'a [u8]>,
    pub priority: Option<u64>,
}

impl<'a> Properties<'a> {
    pub fn parse(header_payload: &'a [u8]) -> Result<Self, AmqpError> {
        let mut fields = Fields(header_payload);
        fields.take(4)?;
        let mut properties = Self { body_size: fields.number(8)?, ..Self::default() };
        let flags = fields.number(2)?;
        // From content-type, the highest flag, down to user-id.
        for flag in (4..16).rev().filter(|flag| flags >> flag & 1 == 1) {
            match flag {
                13 => {
                    properties.headers_at = header_payload.len() - fields.0.len();
                    properties.headers = fields.long_string()?;
                }
                12 => drop(fields.take(1)?),
                11 => properties.priority = Some(fields.number(1)?),
                8 => properties.ttl_ms = Some(String::from_utf8_lossy(fields.short_string()?).parse().unwrap_or(0)),
                6 => drop(fields.take(8)?),
                4 => properties.user_id = Some(fields.short_string()?),
                _ => drop(fields.short_string()?),
            }
        }
        Ok(properties)
    }

    pub fn has_header(&self, name: &str) -> Result<bool, AmqpError> {
        Ok(self.around_header(name)?.is_some())
    }

    /// The table's entries before and after a header. Looks at the top level only, so nesting costs nothing.
    fn around_header(&self, name: &str) -> Result<Option<[&'a [u8]; 2]>, AmqpError> {
        let mut fields = Fields(self.headers);
        while !fields.0.is_empty() {
            let before = &self.headers[..self.headers.len() - fields.0.len()];
            let found = fields.short_string()? == name.as_bytes();
            match fields.take(1)? {
                b"V" => fields.take(0),
                b"t" | b"b" | b"B" => fields.take(1),
                b"s" | b"u" => fields.take(2),
                b"I" | b"i" | b"f" => fields.take(4),
                b"D" => fields.take(5),
                b"l" | b"L" | b"d" | b"T" => fields.take(8),
                b"S" | b"x" | b"A" | b"F" => fields.long_string(),
                _ => Err(AmqpError::Malformed("unknown field type")),
            }?;
            if found {
                return Ok(Some([before, fields.0]));
            }
        }
        Ok(None)
    }
}

/// Appends a header frame less one header, and less its table if that leaves it empty.
pub fn write_without_header(out: &mut Vec<u8>, header_payload: &[u8], name: &str) -> Result<(), AmqpError> {
    const FLAGS_AT: usize = 12;
    const HEADERS_FLAG: u8 = 0b0010_0000;
    let properties = Properties::parse(header_payload)?;
    let Some(kept) = properties.around_header(name)?.map(|parts| parts.concat()) else {
        Frame::write(out, Kind::Header, |out| out.extend(header_payload));
        return Ok(());
    };
    Frame::write(out, Kind::Header, |out| {
        let flags = out.len() + FLAGS_AT;
        out.extend(&header_payload[..properties.headers_at]);
        if kept.is_empty() {
            out[flags] &= !HEADERS_FLAG;
        } else {
            out.extend((kept.len() as u32).to_be_bytes());
            out.extend(kept);
        }
        out.extend(&header_payload[properties.headers_at + 4 + properties.headers.len()..]);
    });
    Ok(())
}

/// Tells, frame by frame, where messages end.
#[derive(Default)]
pub struct Boundaries {
    body_left: u64,
}

impl Boundaries {
    pub fn ends_message(&mut self, frame: &Frame) -> Result<bool, AmqpError> {
        self.body_left = match frame.kind {
            Kind::Method | Kind::Heartbeat => return Ok(false),
            Kind::Header => Fields(frame.payload.get(4..).unwrap_or_default()).number(8)?,
            Kind::Body => {
                self.body_left.checked_sub(frame.payload.len() as u64).ok_or(AmqpError::Malformed("a body overruns"))?
            }
        };
        Ok(self.body_left == 0)
    }
}

/// Appends the header of one of Quorate's own messages: persistent, of top priority, and marked.
pub fn write_header(out: &mut Vec<u8>, marker: &str, body_size: usize) {
    const HEADERS_MODE_PRIORITY: u16 = 0b0011_1000_0000_0000;
    let table = flag(marker);
    Frame::write(out, Kind::Header, |out| {
        out.extend(BASIC_CLASS.to_be_bytes());
        out.extend([0, 0]);
        out.extend((body_size as u64).to_be_bytes());
        out.extend(HEADERS_MODE_PRIORITY.to_be_bytes());
        out.extend((table.len() as u32).to_be_bytes());
        out.extend(table);
        out.extend([2, u8::MAX]);
    });
}
