//! Just enough AMQP 1.0 to send one message.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use quorate_tests::{PASSWORD, USERNAME, Vhost};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::protocols::REPLY_LIMIT;
use super::raw::{long, short};

const AMQP_FRAME: u8 = 0;
const SASL_FRAME: u8 = 1;

const OPEN: u8 = 0x10;
const BEGIN: u8 = 0x11;
const ATTACH: u8 = 0x12;
const FLOW: u8 = 0x13;
const TRANSFER: u8 = 0x14;
const DISPOSITION: u8 = 0x15;
const CLOSE: u8 = 0x18;
const SOURCE: u8 = 0x28;
const TARGET: u8 = 0x29;
const SASL_INIT: u8 = 0x41;
const SASL_OUTCOME: u8 = 0x44;
const HEADER: u8 = 0x70;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const VALUE: u8 = 0x77;

const NULL: &[u8] = &[0x40];
const TRUE: &[u8] = &[0x41];
const FALSE: &[u8] = &[0x42];
const ZERO: &[u8] = &[0x43];
const HUNDRED: &[u8] = &[0x52, 100];
const STRING: u8 = 0xA1;
const BINARY: u8 = 0xA0;
const SYMBOL: u8 = 0xA3;
const LIST: u8 = 0xD0;
const MAP: u8 = 0xD1;

/// Sends a durable message with an id, a subject, an application property and a value for a body.
pub async fn send(host: &Vhost, address: &str, body: &str) -> Result<()> {
    let mut link = Link(TcpStream::connect((Ipv4Addr::LOCALHOST, host.ports[0].amqp)).await?);
    link.0.set_nodelay(true)?;
    link.greet(b"AMQP\x03\x01\0\0").await?;
    let login = text(BINARY, &format!("\0{USERNAME}\0{PASSWORD}"));
    link.send(SASL_FRAME, &described(SASL_INIT, &[&text(SYMBOL, "PLAIN"), &login])).await?;
    link.expect(SASL_OUTCOME).await?;
    link.greet(b"AMQP\0\x01\0\0").await?;

    let (name, vhost) = (text(STRING, "sender"), text(STRING, &format!("vhost:{}", host.name)));
    link.send(AMQP_FRAME, &described(OPEN, &[&name, &vhost])).await?;
    link.expect(OPEN).await?;
    link.send(AMQP_FRAME, &described(BEGIN, &[NULL, ZERO, HUNDRED, HUNDRED])).await?;
    link.expect(BEGIN).await?;
    let (source, target) = (described(SOURCE, &[NULL]), described(TARGET, &[&text(STRING, address)]));
    let attach = described(ATTACH, &[&name, ZERO, FALSE, NULL, NULL, &source, &target, NULL, NULL, ZERO]);
    link.send(AMQP_FRAME, &attach).await?;
    link.expect(FLOW).await?;

    let transfer = [
        described(TRANSFER, &[ZERO, ZERO, &text(BINARY, "tag"), ZERO, FALSE]),
        described(HEADER, &[TRUE]),
        described(PROPERTIES, &[&text(STRING, "parcel-7"), NULL, NULL, &text(STRING, "a subject")]),
        section(APPLICATION_PROPERTIES, &compound(MAP, &[&text(STRING, "weight"), HUNDRED])),
        section(VALUE, &text(STRING, body)),
    ];
    link.send(AMQP_FRAME, &transfer.concat()).await?;
    link.expect(DISPOSITION).await?;
    link.send(AMQP_FRAME, &described(CLOSE, &[NULL])).await?;
    link.expect(CLOSE).await
}

fn text(kind: u8, text: &str) -> Vec<u8> {
    [vec![kind], short(text.as_bytes())].concat()
}

fn compound(kind: u8, items: &[&[u8]]) -> Vec<u8> {
    [vec![kind], long(&[&(items.len() as u32).to_be_bytes()[..], &items.concat()].concat())].concat()
}

fn section(code: u8, value: &[u8]) -> Vec<u8> {
    [&[0, 0x53, code], value].concat()
}

fn described(code: u8, fields: &[&[u8]]) -> Vec<u8> {
    section(code, &compound(LIST, fields))
}

struct Link(TcpStream);

impl Link {
    async fn greet(&mut self, header: &[u8; 8]) -> Result<()> {
        self.0.write_all(header).await?;
        let mut reply = [0; 8];
        timeout(REPLY_LIMIT, self.0.read_exact(&mut reply)).await??;
        ensure!(reply == *header, "refused with {}", reply.escape_ascii());
        Ok(())
    }

    async fn send(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        let size = (8 + body.len() as u32).to_be_bytes();
        Ok(self.0.write_all(&[&size, &[2, kind, 0, 0], body].concat()).await?)
    }

    /// Skips other frames.
    async fn expect(&mut self, code: u8) -> Result<()> {
        loop {
            let size =
                timeout(REPLY_LIMIT, self.0.read_u32()).await.with_context(|| format!("no frame {code:#x}"))??;
            let mut frame = vec![0; size as usize - 4];
            self.0.read_exact(&mut frame).await?;
            match frame.get(6) {
                Some(&found) if found == code => return Ok(()),
                found => ensure!(found != Some(&CLOSE), "closed with {}", frame.escape_ascii()),
            }
        }
    }
}
