//! Small clients of each protocol, to see who is let in, who is closed and what a session holds.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_tests::{PASSWORD, USERNAME, Vhost};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::raw::long;

const REPLY_LIMIT: Duration = Duration::from_secs(30);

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

    /// Opens or resumes a stored MQTT session that never expires, if the version is 5, and subscribes with QoS 1.
    pub async fn mqtt_session(host: &Vhost, version: u8, id: &str, topic: Option<&str>) -> Result<Self> {
        const LOGIN: u8 = 0b1100_0000;
        const NO_EXPIRY: [u8; 6] = [5, 0x11, 0xFF, 0xFF, 0xFF, 0xFF];
        let properties = |bytes: &[u8]| if version == 5 { bytes.to_vec() } else { Vec::new() };
        let framed = |kind: u8, body: Vec<u8>| [vec![kind, body.len() as u8], body].concat();
        let login = [string(&format!("{}:{USERNAME}", host.name)), string(PASSWORD)].concat();
        let connect = [string("MQTT"), vec![version, LOGIN, 0, 0], properties(&NO_EXPIRY), string(id), login].concat();
        let mut session = Self::open(host.ports[0].mqtt, &framed(0x10, connect), &[]).await?;
        let accepted = session.mqtt_packet().await?;
        ensure!(accepted.get(1) == Some(&0), "refused with {accepted:?}");
        if let Some(topic) = topic {
            session.0.write_all(&framed(0x82, [vec![0, 1], properties(&[0]), string(topic), vec![1]].concat())).await?;
            ensure!(session.mqtt_packet().await?.ends_with(&[1]), "the subscription was refused");
        }
        Ok(session)
    }

    /// The next packet, which must be shorter than 128 bytes, without its fixed header.
    pub async fn mqtt_packet(&mut self) -> Result<Vec<u8>> {
        let [_, length] = timeout(REPLY_LIMIT, self.0.read_u16()).await??.to_be_bytes();
        let mut packet = vec![0; length.into()];
        self.0.read_exact(&mut packet).await?;
        Ok(packet)
    }

    /// Subscribes to an existing queue, and never acknowledges.
    pub async fn stomp_subscribe(&mut self, queue: &str) -> Result<()> {
        let subscribe = format!("SUBSCRIBE\nid:1\nack:client\ndestination:/amq/queue/{queue}\n\n\0");
        Ok(self.0.write_all(subscribe.as_bytes()).await?)
    }

    /// The destination header of the next message.
    pub async fn stomp_destination(&mut self) -> Result<String> {
        let mut lines = BufReader::new(&mut self.0).lines();
        loop {
            let line = timeout(REPLY_LIMIT, lines.next_line()).await??.context("the broker closed the client")?;
            if let Some(destination) = line.strip_prefix("destination:") {
                return Ok(destination.into());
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

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
