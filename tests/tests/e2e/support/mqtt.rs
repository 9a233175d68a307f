//! An MQTT client with a stored session.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use quorate_tests::{PASSWORD, USERNAME, Vhost};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::protocols::{REPLY_LIMIT, string};

const CONNECT: u8 = 0x10;
const CONNACK: u8 = 0x20;
const PUBLISH_WITH_QOS_0: u8 = 0x30;
const PUBLISH_WITH_QOS_1: u8 = 0x32;
const PUBACK: u8 = 0x40;
const SUBSCRIBE: u8 = 0x82;
const SUBACK: u8 = 0x90;
const DISCONNECT: u8 = 0xE0;
const PACKET_ID: [u8; 2] = [0, 1];

/// Version 4 has no properties, so it leaves out those that it is given.
pub struct Device {
    stream: TcpStream,
    version: u8,
}

impl Device {
    /// RabbitMQ 3.12 does not speak MQTT 5.
    pub async fn newest_version(host: &Vhost) -> Result<u8> {
        let release = host.management.get(&["overview"]).await?["rabbitmq_version"].to_string();
        Ok(if release.starts_with("\"3.12.") { 4 } else { 5 })
    }

    /// Opens or resumes a session. In version 5 it asks for it to last as long as the broker allows.
    pub async fn connect(host: &Vhost, version: u8, id: &str) -> Result<Self> {
        const LOGIN: u8 = 0b1100_0000;
        const NO_EXPIRY: [u8; 5] = [0x11, 0xFF, 0xFF, 0xFF, 0xFF];
        let mut device = Self { stream: TcpStream::connect((Ipv4Addr::LOCALHOST, host.ports[0].mqtt)).await?, version };
        device.stream.set_nodelay(true)?;
        let login = [string(&format!("{}:{USERNAME}", host.name)), string(PASSWORD)].concat();
        let properties = device.properties(&NO_EXPIRY);
        device.send(CONNECT, &[&string("MQTT"), &[version, LOGIN, 0, 0], &properties, &string(id), &login]).await?;
        let answer = device.expect(CONNACK).await?;
        ensure!(answer.get(1) == Some(&0), "refused with {answer:?}");
        Ok(device)
    }

    /// In version 5 each delivery names the subscription by its number.
    pub async fn subscribe(&mut self, filter: &str, qos: u8, number: u8) -> Result<()> {
        const SUBSCRIPTION_ID: u8 = 0x0B;
        self.send(SUBSCRIBE, &[&PACKET_ID, &self.properties(&[SUBSCRIPTION_ID, number]), &string(filter), &[qos]])
            .await?;
        ensure!(self.expect(SUBACK).await?.ends_with(&[qos]), "the subscription was refused");
        Ok(())
    }

    pub async fn publish(&mut self, topic: &str, properties: &[u8], payload: &[u8]) -> Result<()> {
        self.send(PUBLISH_WITH_QOS_1, &[&string(topic), &PACKET_ID, &self.properties(properties), payload]).await?;
        let answer = self.expect(PUBACK).await?;
        ensure!(matches!(answer.get(2), None | Some(0)), "refused with {answer:?}");
        Ok(())
    }

    /// Acknowledges the next delivery, and gives its packet without the fixed header.
    pub async fn take(&mut self) -> Result<Vec<u8>> {
        let packet = self.expect(PUBLISH_WITH_QOS_1).await?;
        let after_topic = 2 + usize::from(u16::from_be_bytes([packet[0], packet[1]]));
        self.send(PUBACK, &[&packet[after_topic..][..2]]).await?;
        Ok(packet)
    }

    pub async fn take_without_acknowledging(&mut self) -> Result<Vec<u8>> {
        self.expect(PUBLISH_WITH_QOS_0).await
    }

    /// Waits until the broker has closed the connection.
    pub async fn disconnect(mut self) -> Result<()> {
        self.send(DISCONNECT, &[]).await?;
        // A reset is a close too.
        Ok(timeout(REPLY_LIMIT, self.stream.read_to_end(&mut Vec::new())).await.map(drop)?)
    }

    fn properties(&self, bytes: &[u8]) -> Vec<u8> {
        if self.version == 5 { with_length(bytes) } else { Vec::new() }
    }

    async fn send(&mut self, kind: u8, fields: &[&[u8]]) -> Result<()> {
        Ok(self.stream.write_all(&[vec![kind], with_length(&fields.concat())].concat()).await?)
    }

    async fn expect(&mut self, kind: u8) -> Result<Vec<u8>> {
        let found =
            timeout(REPLY_LIMIT, self.stream.read_u8()).await.with_context(|| format!("no packet {kind:#x}"))??;
        let mut length = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.stream.read_u8().await?;
            length |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                break;
            }
        }
        let mut packet = vec![0; length];
        self.stream.read_exact(&mut packet).await?;
        ensure!(
            found == kind,
            "expected packet {kind:#x}, and got {found:#x}: {:.200}",
            packet.escape_ascii().to_string()
        );
        Ok(packet)
    }
}

/// The length goes first, seven bits at a time.
fn with_length(bytes: &[u8]) -> Vec<u8> {
    let (mut left, mut prefix) = (bytes.len(), Vec::new());
    while left >= 0x80 {
        prefix.push(left as u8 | 0x80);
        left >>= 7;
    }
    [&prefix, &[left as u8][..], bytes].concat()
}
