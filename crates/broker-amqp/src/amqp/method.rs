//! The methods that Quorate sends, and those that it has to understand.

use quorate_proto::v1::{Argument, Binding};

use super::error::AmqpError;
use super::frame::{Fields, Frame, Kind};

enum Field<'a> {
    /// A run of bits, lowest first.
    Bits(&'a [bool]),
    Short(u16),
    Long(u32),
    LongLong(u64),
    /// Names of more than 255 bytes are kept away by the planner.
    Name(&'a [u8]),
    /// A long string, or a table's entries.
    Text(&'a [u8]),
}

use Field::{Bits, Long, LongLong, Name, Short, Text};

/// The first field of many methods, which nothing reads.
const TICKET: Field = Short(0);
const NO_ARGUMENTS: Field = Text(&[]);
const CONSUMER_TAG: Field = Name(b"quorate");

fn write(out: &mut Vec<u8>, class: u16, method: u16, fields: &[Field]) {
    Frame::write(out, Kind::Method, |out| {
        out.extend(class.to_be_bytes());
        out.extend(method.to_be_bytes());
        for field in fields {
            match field {
                Bits(bits) => out.push(bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))),
                Short(number) => out.extend(number.to_be_bytes()),
                Long(number) => out.extend(number.to_be_bytes()),
                LongLong(number) => out.extend(number.to_be_bytes()),
                Name(name) => {
                    out.push(name.len() as u8);
                    out.extend_from_slice(name);
                }
                Text(text) => {
                    out.extend((text.len() as u32).to_be_bytes());
                    out.extend_from_slice(text);
                }
            }
        }
    });
}

fn encode(class: u16, method: u16, fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out, class, method, fields);
    out
}

/// A table's entry that is true.
pub fn flag(name: &str) -> Vec<u8> {
    [&[name.len() as u8], name.as_bytes(), b"t\x01"].concat()
}

pub(super) fn log_in(properties: &[Argument], capabilities: &[&str], response: &[u8]) -> Vec<u8> {
    let flags: Vec<_> = capabilities.iter().flat_map(|name| flag(name)).collect();
    let table = [&entries(properties)[..], b"\x0ccapabilitiesF", &(flags.len() as u32).to_be_bytes(), &flags].concat();
    encode(10, 11, &[Text(&table), Name(b"PLAIN"), Text(response), Name(b"en_US")])
}

pub(super) fn tune(channel_max: u16, frame_max: u32, heartbeat_seconds: u16) -> Vec<u8> {
    encode(10, 31, &[Short(channel_max), Long(frame_max), Short(heartbeat_seconds)])
}

pub(super) fn open_connection(vhost: &str) -> Vec<u8> {
    encode(10, 40, &[Name(vhost.as_bytes()), Name(b""), Bits(&[])])
}

pub(super) fn close_connection() -> Vec<u8> {
    encode(10, 50, &[Short(200), Name(b""), Short(0), Short(0)])
}

pub(super) fn open_channel() -> Vec<u8> {
    encode(20, 10, &[Name(b"")])
}

pub(super) fn close_channel() -> Vec<u8> {
    encode(20, 40, &[Short(200), Name(b""), Short(0), Short(0)])
}

pub(super) fn confirm_closing() -> Vec<u8> {
    encode(20, 41, &[])
}

pub fn declare_exchange(exchange: &str, kind: &str, durable: bool) -> Vec<u8> {
    encode(40, 10, &[TICKET, Name(exchange.as_bytes()), Name(kind.as_bytes()), Bits(&[false, durable]), NO_ARGUMENTS])
}

pub fn delete_exchange(exchange: &str) -> Vec<u8> {
    encode(40, 20, &[TICKET, Name(exchange.as_bytes()), Bits(&[])])
}

/// Binds an exchange as `like` binds its queue.
pub fn bind_exchange(exchange: &str, like: &Binding) -> Vec<u8> {
    bind(40, 30, exchange, like, false)
}

/// A queue that ends with its connection, and that no other connection may declare meanwhile.
pub fn declare_exclusive(queue: &str) -> Vec<u8> {
    encode(50, 10, &[TICKET, Name(queue.as_bytes()), Bits(&[false, false, true]), NO_ARGUMENTS])
}

/// A passive declare.
pub fn count(queue: &str) -> Vec<u8> {
    encode(50, 10, &[TICKET, Name(queue.as_bytes()), Bits(&[true]), NO_ARGUMENTS])
}

/// It has a reply only if asked.
pub fn bind_queue(queue: &str, binding: &Binding, reply: bool) -> Vec<u8> {
    bind(50, 20, queue, binding, !reply)
}

fn bind(class: u16, method: u16, destination: &str, binding: &Binding, no_wait: bool) -> Vec<u8> {
    let [destination, source, key] = [destination, &binding.source, &binding.routing_key].map(|s| Name(s.as_bytes()));
    encode(class, method, &[TICKET, destination, source, key, Bits(&[no_wait]), Text(&entries(&binding.arguments))])
}

fn entries(arguments: &[Argument]) -> Vec<u8> {
    arguments.iter().flat_map(|argument| argument.encoded.iter().copied()).collect()
}

pub fn delete_queue(queue: &str, if_empty: bool) -> Vec<u8> {
    encode(50, 40, &[TICKET, Name(queue.as_bytes()), Bits(&[false, if_empty])])
}

pub fn purge_queue(queue: &str) -> Vec<u8> {
    encode(50, 30, &[TICKET, Name(queue.as_bytes()), Bits(&[])])
}

pub fn prefetch(count: u16) -> Vec<u8> {
    encode(60, 10, &[Long(0), Short(count), Bits(&[])])
}

pub fn consume(queue: &str, classic: bool) -> Vec<u8> {
    // Otherwise the channel would follow a failover silently, and deliver everything again. A quorum queue refuses it.
    let arguments = if classic { flag("x-cancel-on-ha-failover") } else { Vec::new() };
    encode(60, 20, &[TICKET, Name(queue.as_bytes()), CONSUMER_TAG, Bits(&[]), Text(&arguments)])
}

pub fn cancel() -> Vec<u8> {
    encode(60, 30, &[CONSUMER_TAG, Bits(&[])])
}

/// A publish that reaches no queue is confirmed all the same, unless it is mandatory.
pub fn write_publish(out: &mut Vec<u8>, exchange: &str, routing_key: &[u8], mandatory: bool) {
    write(out, 60, 40, &[TICKET, Name(exchange.as_bytes()), Name(routing_key), Bits(&[mandatory])]);
}

pub fn get(queue: &str) -> Vec<u8> {
    encode(60, 70, &[TICKET, Name(queue.as_bytes()), Bits(&[])])
}

pub fn acknowledge_up_to(tag: u64) -> Vec<u8> {
    encode(60, 80, &[LongLong(tag), Bits(&[true])])
}

pub fn requeue(tag: u64) -> Vec<u8> {
    encode(60, 90, &[LongLong(tag), Bits(&[true])])
}

pub fn select_confirms() -> Vec<u8> {
    encode(85, 10, &[Bits(&[])])
}

/// A method from the broker, or from a stage.
#[derive(Debug, PartialEq)]
pub enum Method<'a> {
    Tune {
        channel_max: u16,
        frame_max: u32,
    },
    Counted {
        ready: u64,
        consumers: u64,
    },
    Publish {
        routing_key: &'a [u8],
    },
    Deliver {
        tag: u64,
        redelivered: bool,
        routing_key: &'a [u8],
    },
    Got {
        tag: u64,
    },
    Confirm {
        tag: u64,
        multiple: bool,
    },
    Rejected,
    Returned,
    /// The broker ended the consumer.
    Cancelled,
    Closed {
        code: u16,
        text: &'a [u8],
    },
    ClosingConfirmed,
    /// Any reply that says only that a request is done.
    Done,
}

impl<'a> Method<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self, AmqpError> {
        let mut fields = Fields(payload);
        Ok(match (fields.number(2)?, fields.number(2)?) {
            (10, 30) => Self::Tune { channel_max: fields.number(2)? as u16, frame_max: fields.number(4)? as u32 },
            (50, 11) => {
                fields.short_string()?;
                Self::Counted { ready: fields.number(4)?, consumers: fields.number(4)? }
            }
            (60, 40) => {
                fields.take(2)?;
                fields.short_string()?;
                Self::Publish { routing_key: fields.short_string()? }
            }
            (60, 60) => {
                fields.short_string()?;
                let (tag, redelivered) = (fields.number(8)?, fields.number(1)? & 1 == 1);
                fields.short_string()?;
                Self::Deliver { tag, redelivered, routing_key: fields.short_string()? }
            }
            (60, 71) => Self::Got { tag: fields.number(8)? },
            (60, 80) => Self::Confirm { tag: fields.number(8)?, multiple: fields.number(1)? & 1 == 1 },
            (60, 120) => Self::Rejected,
            (60, 50) => Self::Returned,
            (60, 30) => Self::Cancelled,
            (10, 50) | (20, 40) => Self::Closed { code: fields.number(2)? as u16, text: fields.short_string()? },
            (10, 51) | (20, 41) => Self::ClosingConfirmed,
            _ => Self::Done,
        })
    }

    /// The broker's closing is an error.
    pub fn unless_closed(self) -> Result<Self, AmqpError> {
        match self {
            Self::Closed { code, text } => Err(AmqpError::Closed { code, text: String::from_utf8_lossy(text).into() }),
            other => Ok(other),
        }
    }
}
