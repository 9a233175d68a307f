//! Small clients of each protocol, to see who is let in, who is closed and what a session holds.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_tests::{PASSWORD, USERNAME, Vhost};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::raw::long;

pub const REPLY_LIMIT: Duration = Duration::from_secs(30);

pub struct Session(TcpStream);

impl Session {
    /// An MQTT 3.1.1 client, with a will of QoS 1 if a topic and a payload are given.
    pub async fn mqtt(host: &Vhost, node: usize, will: Option<(&str, &str)>) -> Result<Self> {
        const LOGIN_AND_CLEAN_SESSION: u8 = 0b1100_0010;
        const WILL_OF_QOS_1: u8 = 0b0000_1100;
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

    /// Subscribes to an existing queue, and never acknowledges.
    pub async fn stomp_subscribe(&mut self, queue: &str) -> Result<()> {
        let subscribe = format!("SUBSCRIBE\nid:1\nack:client\ndestination:/amq/queue/{queue}\n\n\0");
        Ok(self.0.write_all(subscribe.as_bytes()).await?)
    }

    /// Sends a persistent message, and waits for its receipt.
    pub async fn stomp_send(&mut self, destination: &str, headers: &str, body: &str) -> Result<()> {
        let send = format!("SEND\ndestination:{destination}\npersistent:true\nreceipt:1\n{headers}\n\n{body}\0");
        self.0.write_all(send.as_bytes()).await?;
        self.stomp_header("receipt-id").await.map(drop)
    }

    /// The value of the next header of this name.
    pub async fn stomp_header(&mut self, name: &str) -> Result<String> {
        let mut lines = BufReader::new(&mut self.0).lines();
        loop {
            let line = timeout(REPLY_LIMIT, lines.next_line()).await??.context("the broker closed the client")?;
            if let Some((_, value)) = line.split_once(':').filter(|(found, _)| *found == name) {
                return Ok(value.into());
            }
        }
    }

    /// A client of the stream protocol.
    pub async fn stream(host: &Vhost, port: u16) -> Result<Self> {
        const ACCEPTED: [u8; 2] = [0, 1];
        let mut session = Self::open(port, &[], &[]).await?;
        let login = format!("\0{USERNAME}\0{PASSWORD}");
        let (first, no_limits) = (vec![0, 0, 0, 1], vec![0; 8]);
        // Peer properties, SASL handshake, authentication, tuning and opening, with how many frames answer each.
        for (command, fields, answers) in [
            (17, [first.clone(), vec![0; 4]].concat(), 1),
            (18, first.clone(), 1),
            (19, [first.clone(), string("PLAIN"), long(login.as_bytes())].concat(), 2),
            (20, no_limits, 0),
            (21, [first, string(&host.name)].concat(), 1),
        ] {
            session.0.write_all(&long(&[vec![0, command, 0, 1], fields].concat())).await?;
            for answer in 0..answers {
                let mut frame = vec![0; timeout(REPLY_LIMIT, session.0.read_u32()).await?? as usize];
                session.0.read_exact(&mut frame).await?;
                ensure!(answer > 0 || frame.get(8..10) == Some(&ACCEPTED), "command {command} gave {frame:?}");
            }
        }
        Ok(session)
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

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
