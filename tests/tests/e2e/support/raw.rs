//! Just enough AMQP to carry the bytes that lapin refuses: short strings that are not UTF-8.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use quorate_tests::{PASSWORD, USERNAME, Vhost};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const BODY_FRAME: u8 = 3;
const FRAME_END: u8 = 0xCE;

type Method = [u8; 4];
const START: Method = [0, 10, 0, 10];
const START_OK: Method = [0, 10, 0, 11];
const TUNE: Method = [0, 10, 0, 30];
const TUNE_OK: Method = [0, 10, 0, 31];
const OPEN: Method = [0, 10, 0, 40];
const OPEN_OK: Method = [0, 10, 0, 41];
const CHANNEL_OPEN: Method = [0, 20, 0, 10];
const CHANNEL_OPEN_OK: Method = [0, 20, 0, 11];
const CONSUME: Method = [0, 60, 0, 20];
const CONSUME_OK: Method = [0, 60, 0, 21];
const PUBLISH: Method = [0, 60, 0, 40];
const GET: Method = [0, 60, 0, 70];
const GET_OK: Method = [0, 60, 0, 71];
const ACK: Method = [0, 60, 0, 80];
const CONFIRM_SELECT: Method = [0, 85, 0, 10];
const CONFIRM_SELECT_OK: Method = [0, 85, 0, 11];

/// A message as it is on the wire. The body must fit one frame, and not be empty.
#[derive(Debug, PartialEq)]
pub struct RawMessage {
    pub routing_key: Vec<u8>,
    /// The property flags, then the properties.
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

pub fn short(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}

pub fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub struct RawClient(TcpStream);

impl RawClient {
    /// Succeeds once the broker has admitted the connection to the host.
    pub async fn connect(host: &Vhost, node: usize) -> Result<Self> {
        let mut client = Self(TcpStream::connect((Ipv4Addr::LOCALHOST, host.ports[node].amqp)).await?);
        client.0.set_nodelay(true)?;
        client.0.write_all(b"AMQP\0\0\x09\x01").await?;
        client.expect(START).await?;
        let login = format!("\0{USERNAME}\0{PASSWORD}");
        client.send(0, START_OK, &[&long(b""), &short(b"PLAIN"), &long(login.as_bytes()), &short(b"en_US")]).await?;
        client.expect(TUNE).await?;
        client.send(0, TUNE_OK, &[&1_u16.to_be_bytes(), &131_072_u32.to_be_bytes(), &[0, 0]]).await?;
        client.send(0, OPEN, &[&short(host.name.as_bytes()), &[0, 0]]).await?;
        client.expect(OPEN_OK).await?;
        Ok(client)
    }

    pub async fn with_channel(mut self) -> Result<Self> {
        self.send(1, CHANNEL_OPEN, &[&[0]]).await?;
        self.expect(CHANNEL_OPEN_OK).await?;
        self.send(1, CONFIRM_SELECT, &[&[0]]).await?;
        self.expect(CONFIRM_SELECT_OK).await?;
        Ok(self)
    }

    pub async fn publish(&mut self, exchange: &str, message: &RawMessage) -> Result<()> {
        self.send(1, PUBLISH, &[&[0, 0], &short(exchange.as_bytes()), &short(&message.routing_key), &[0]]).await?;
        let header = [&[0, 60, 0, 0], &(message.body.len() as u64).to_be_bytes()[..], &message.properties].concat();
        self.write(HEADER_FRAME, 1, &header).await?;
        self.write(BODY_FRAME, 1, &message.body).await?;
        self.expect(ACK).await.map(drop)
    }

    /// Becomes a consumer that does not acknowledge, and reads nothing more.
    pub async fn stall_on(&mut self, queue: &str) -> Result<()> {
        const NO_ACK: u8 = 0b10;
        self.send(1, CONSUME, &[&[0, 0], &short(queue.as_bytes()), &short(b""), &[NO_ACK], &long(b"")]).await?;
        self.expect(CONSUME_OK).await.map(drop)
    }

    /// Takes the next message, which must be there.
    pub async fn take(&mut self, queue: &str) -> Result<RawMessage> {
        self.send(1, GET, &[&[0, 0], &short(queue.as_bytes()), &[1]]).await?;
        // After the delivery tag and the redelivered flag come the exchange and the key.
        let fields = self.expect(GET_OK).await?.split_off(9);
        let key = &fields[1 + usize::from(fields[0])..];
        let routing_key = key[1..=usize::from(key[0])].to_vec();
        Ok(RawMessage { routing_key, properties: self.read().await?.split_off(12), body: self.read().await? })
    }

    async fn send(&mut self, channel: u16, method: Method, fields: &[&[u8]]) -> Result<()> {
        self.write(METHOD_FRAME, channel, &[&method[..], &fields.concat()].concat()).await
    }

    async fn expect(&mut self, method: Method) -> Result<Vec<u8>> {
        let mut payload = self.read().await?;
        ensure!(payload.starts_with(&method), "expected method {method:?}, and got {}", payload.escape_ascii());
        Ok(payload.split_off(method.len()))
    }

    async fn write(&mut self, kind: u8, channel: u16, payload: &[u8]) -> Result<()> {
        Ok(self.0.write_all(&[&[kind], &channel.to_be_bytes()[..], &long(payload), &[FRAME_END]].concat()).await?)
    }

    async fn read(&mut self) -> Result<Vec<u8>> {
        self.0.read_exact(&mut [0; 3]).await?;
        let mut payload = vec![0; self.0.read_u32().await? as usize];
        self.0.read_exact(&mut payload).await?;
        ensure!(self.0.read_u8().await? == FRAME_END, "a frame has no end");
        Ok(payload)
    }
}
