//! Logs in, and opens a virtual host.

use bytes::{Buf, BytesMut};
use quorate_core::model::text_argument;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::endpoint::{Endpoint, Socket};
use super::error::AmqpError;
use super::frame::{Frame, Kind, address};
use super::method::{self, Method};

pub const HEARTBEAT_SECONDS: u16 = 10;
const MAX_FRAME_BYTES: u32 = 128 << 10;
/// The protocol's own minimum.
const MIN_FRAME_BYTES: u32 = 4096;

pub struct Opened {
    pub socket: Box<dyn Socket>,
    pub port: u16,
    pub channel_max: u16,
    pub frame_max: usize,
}

/// `name` is what the management API shows of the connection.
pub async fn open(endpoint: &Endpoint, vhost: &str, name: &str) -> Result<Opened, AmqpError> {
    let (mut socket, port) = endpoint.connect().await?;
    exchange(&mut socket, b"AMQP\0\0\x09\x01").await?;
    let properties = [text_argument("product", "Quorate"), text_argument("connection_name", name)];
    let capabilities = ["authentication_failure_close", "consumer_cancel_notify"];
    let response = ["", &endpoint.credentials.username, endpoint.credentials.password.expose()].join("\0");
    let reply = call(&mut socket, method::log_in(&properties, &capabilities, response.as_bytes())).await?;
    let Method::Tune { channel_max, frame_max } = Method::parse(&reply)? else {
        return Err(AmqpError::Malformed("an unexpected reply to the login"));
    };
    // In both, 0 means no limit.
    let channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
    let frame_max = if frame_max == 0 { MAX_FRAME_BYTES } else { frame_max.clamp(MIN_FRAME_BYTES, MAX_FRAME_BYTES) };
    let frames = [method::tune(channel_max, frame_max, HEARTBEAT_SECONDS), method::open_connection(vhost)];
    call(&mut socket, frames.concat()).await?;
    Ok(Opened { socket, port, channel_max, frame_max: frame_max as usize })
}

async fn call(socket: &mut Box<dyn Socket>, mut frames: Vec<u8>) -> Result<Vec<u8>, AmqpError> {
    address(&mut frames, 0)?;
    exchange(socket, &frames).await
}

/// Returns the payload of the reply, after which the broker says nothing that matters until it is asked.
async fn exchange(socket: &mut Box<dyn Socket>, request: &[u8]) -> Result<Vec<u8>, AmqpError> {
    socket.write_all(request).await?;
    socket.flush().await?;
    let mut input = BytesMut::new();
    loop {
        let other = match Frame::first(&input)? {
            Some(Frame { kind: Kind::Method, payload, .. }) => {
                return Method::parse(payload)?.unless_closed().map(|_| payload.into());
            }
            other => other.map(|frame| frame.raw.len()),
        };
        match other {
            Some(length) => input.advance(length),
            None if socket.read_buf(&mut input).await? == 0 => return Err(AmqpError::Lost("it was closed".into())),
            None => {}
        }
    }
}
