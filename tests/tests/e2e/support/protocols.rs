//! Idle clients of each protocol, to see who is let in and who is closed.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_tests::{PASSWORD, USERNAME, Vhost};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const REPLY_LIMIT: Duration = Duration::from_secs(30);

pub struct Session(TcpStream);

impl Session {
    /// An MQTT 3.1.1 client, with a will of QoS 1 if a topic and a payload are given.
    pub async fn mqtt(host: &Vhost, node: usize, will: Option<(&str, &str)>) -> Result<Self> {
        const LOGIN_AND_CLEAN_SESSION: u8 = 0b1100_0010;
        const WILL_OF_QOS_1: u8 = 0b0000_1100;
        let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let packet = [
            string("MQTT"),
            vec![4, LOGIN_AND_CLEAN_SESSION | will.map_or(0, |_| WILL_OF_QOS_1), 0, 0],
            string(&format!("device-{}", rand::random::<u32>())),
            will.map(|(topic, payload)| [string(topic), string(payload)].concat()).unwrap_or_default(),
            string(&format!("{}:{USERNAME}", host.name)),
            string(PASSWORD),
        ]
        .concat();
        ensure!(packet.len() < 128, "the length must fit one byte");
        let connect = [&[0x10, packet.len() as u8], &packet[..]].concat();
        Self::open(host.ports[node].mqtt, &connect, &[0x20, 2, 0, 0]).await
    }

    pub async fn stomp(host: &Vhost, node: usize) -> Result<Self> {
        let name = &host.name;
        let connect = format!("CONNECT\naccept-version:1.2\nhost:{name}\nlogin:{USERNAME}\npasscode:{PASSWORD}\n\n\0");
        Self::open(host.ports[node].stomp, connect.as_bytes(), b"CONNECTED").await
    }

    async fn open(port: u16, greeting: &[u8], welcome: &[u8]) -> Result<Self> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.write_all(greeting).await?;
        let mut reply = vec![0; welcome.len()];
        timeout(REPLY_LIMIT, stream.read_exact(&mut reply)).await??;
        ensure!(reply == welcome, "refused with {}", reply.escape_ascii());
        Ok(Self(stream))
    }

    /// Waits until the broker has closed the connection.
    pub async fn closed(mut self) -> Result<()> {
        // A reset is a close too.
        timeout(REPLY_LIMIT, self.0.read_to_end(&mut Vec::new())).await.map(drop).context("the client is still open")
    }
}
