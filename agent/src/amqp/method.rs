//! The methods that the agent sends, and those that it has to understand.

use quorate_proto::v1::{Argument, Binding};

use super::frame::{Fields, Frame, Kind, Malformed};

enum Field<'a> {
    /// A run of bits, lowest first.
    Bits(&'a [bool]),
    Short(u16),
    LongLong(u64),
    Name(&'a [u8]),
    Table(&'a [Argument]),
}

use Field::{Bits, LongLong, Name, Short, Table};

/// The first field of many methods, which nothing reads.
const TICKET: Field = Short(0);
const CONSUMER_TAG: &[u8] = b"quorate";

fn write(out: &mut Vec<u8>, class: u16, method: u16, fields: &[Field]) {
    Frame::write(out, Kind::Method, |out| {
        out.extend(class.to_be_bytes());
        out.extend(method.to_be_bytes());
        for field in fields {
            match field {
                Bits(bits) => out.push(bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))),
                Short(number) => out.extend(number.to_be_bytes()),
                LongLong(number) => out.extend(number.to_be_bytes()),
                Name(name) => {
                    out.push(name.len() as u8);
                    out.extend_from_slice(name);
                }
                Table(entries) => {
                    out.extend((entries.iter().map(|entry| entry.encoded.len()).sum::<usize>() as u32).to_be_bytes());
                    entries.iter().for_each(|entry| out.extend_from_slice(&entry.encoded));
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

pub fn text_argument(name: &str, text: &str) -> Argument {
    argument(name, &[b"S", &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat())
}

fn argument(name: &str, value: &[u8]) -> Argument {
    Argument {
        name: name.into(),
        encoded: [&[name.len() as u8], name.as_bytes(), value].concat(),
        ..Argument::default()
    }
}

/// Transient, which spares the broker a sync of its metadata.
pub fn declare_fanout(exchange: &str) -> Vec<u8> {
    encode(40, 10, &[TICKET, Name(exchange.as_bytes()), Name(b"fanout"), Bits(&[]), Table(&[])])
}

pub fn delete_exchange(exchange: &str) -> Vec<u8> {
    encode(40, 20, &[TICKET, Name(exchange.as_bytes()), Bits(&[])])
}

/// Binds an exchange as `like` binds its queue.
pub fn bind_exchange(exchange: &str, like: &Binding) -> Vec<u8> {
    bind(40, 30, exchange, like, false)
}

pub fn declare_queue(queue: &str, durable: bool, auto_delete: bool, arguments: &[Argument]) -> Vec<u8> {
    encode(50, 10, &[TICKET, Name(queue.as_bytes()), Bits(&[false, durable, false, auto_delete]), Table(arguments)])
}

/// It has a reply only if asked.
pub fn bind_queue(queue: &str, binding: &Binding, reply: bool) -> Vec<u8> {
    bind(50, 20, queue, binding, !reply)
}

fn bind(class: u16, method: u16, destination: &str, binding: &Binding, no_wait: bool) -> Vec<u8> {
    let [destination, source, key] = [destination, &binding.source, &binding.routing_key].map(|s| Name(s.as_bytes()));
    encode(class, method, &[TICKET, destination, source, key, Bits(&[no_wait]), Table(&binding.arguments)])
}

pub fn delete_queue(queue: &str, if_empty: bool) -> Vec<u8> {
    encode(50, 40, &[TICKET, Name(queue.as_bytes()), Bits(&[false, if_empty])])
}

pub fn purge_queue(queue: &str) -> Vec<u8> {
    encode(50, 30, &[TICKET, Name(queue.as_bytes()), Bits(&[])])
}

pub fn prefetch(count: u16) -> Vec<u8> {
    encode(60, 10, &[Short(0), Short(0), Short(count), Bits(&[])])
}

pub fn consume(queue: &str, classic: bool) -> Vec<u8> {
    // Otherwise the channel would follow a failover silently, and deliver everything again. A quorum queue refuses it.
    let arguments = Vec::from_iter(classic.then(|| argument("x-cancel-on-ha-failover", b"t\x01")));
    encode(60, 20, &[TICKET, Name(queue.as_bytes()), Name(CONSUMER_TAG), Bits(&[]), Table(&arguments)])
}

pub fn cancel() -> Vec<u8> {
    encode(60, 30, &[Name(CONSUMER_TAG), Bits(&[])])
}

/// Mandatory, since a publish that reaches no queue is confirmed all the same.
pub fn write_publish(out: &mut Vec<u8>, exchange: &str, routing_key: &[u8]) {
    write(out, 60, 40, &[TICKET, Name(exchange.as_bytes()), Name(routing_key), Bits(&[true])]);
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

/// A method from the broker.
#[derive(Debug, PartialEq)]
pub enum Method<'a> {
    Deliver {
        redelivered: bool,
        routing_key: &'a [u8],
    },
    /// The probe's own: the routing key of the next delivery or publish, which is too long for its method.
    LongKey,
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
    /// Any reply that says only that a request is done.
    Done,
}

impl<'a> Method<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Fields(payload);
        Ok(match (fields.number(2)?, fields.number(2)?) {
            (60, 60) => {
                fields.short_string()?;
                fields.take(8)?;
                let redelivered = fields.number(1)? & 1 == 1;
                fields.short_string()?;
                Self::Deliver { redelivered, routing_key: fields.short_string()? }
            }
            (60, 255) => Self::LongKey,
            (60, 71) => Self::Got { tag: fields.number(8)? },
            (60, 80) => Self::Confirm { tag: fields.number(8)?, multiple: fields.number(1)? & 1 == 1 },
            (60, 120) => Self::Rejected,
            (60, 50) => Self::Returned,
            (60, 30) => Self::Cancelled,
            (10, 50) | (20, 40) => Self::Closed { code: fields.number(2)? as u16, text: fields.short_string()? },
            _ => Self::Done,
        })
    }
}
