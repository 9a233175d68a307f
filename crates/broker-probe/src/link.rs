//! One loopback connection to the probe.

use std::io;
use std::net::Ipv4Addr;

use bytes::{Buf, Bytes, BytesMut};
use quorate_core::{Fault, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::packet::{self, Packet};

/// The buffer starts small, since most connections carry one short reply.
const READ_BYTES: [usize; 2] = [4 << 10, 512 << 10];

pub struct Link {
    socket: TcpStream,
    buffer: BytesMut,
    received: usize,
}

impl Link {
    pub async fn connect(port: u16) -> Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map_err(broker_lost)?;
        socket.set_nodelay(true).map_err(broker_lost)?;
        Ok(Self { socket, buffer: BytesMut::new(), received: 0 })
    }

    /// Sends both parts as one packet. If the probe has hung up, the next read says why.
    pub async fn send(&mut self, head: &[u8], body: &[u8]) -> Result<()> {
        let length = u32::try_from(head.len() + body.len()).map_err(Fault::unavailable)?.to_be_bytes();
        let mut packet = Buf::chain(&length[..], head).chain(body);
        match self.socket.write_all_buf(&mut packet).await {
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => Ok(()),
            outcome => outcome.map_err(broker_lost),
        }
    }

    /// The next packet's contents. Safe to cancel.
    pub async fn receive(&mut self) -> Result<Bytes> {
        loop {
            if let Some(contents) = packet::take(&mut self.buffer)? {
                return Ok(contents);
            }
            self.make_room();
            let read = self.socket.read_buf(&mut self.buffer).await;
            self.note(read)?;
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Packet> {
        Packet::parse(self.receive().await?)
    }

    /// A packet that has arrived already.
    pub fn try_next(&mut self) -> Result<Option<Packet>> {
        loop {
            if let Some(contents) = packet::take(&mut self.buffer)? {
                return Packet::parse(contents).map(Some);
            }
            self.make_room();
            match self.socket.try_read_buf(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                read => self.note(read)?,
            }
        }
    }

    /// Returns once the broker has applied everything that was sent.
    pub async fn close(mut self) -> Result<()> {
        self.send(b"C", &[]).await?;
        while self.next().await? != Packet::Closed {}
        Ok(())
    }

    fn make_room(&mut self) {
        let [least, most] = READ_BYTES;
        if self.buffer.capacity() - self.buffer.len() < least {
            self.buffer.reserve(self.received.clamp(least, most));
        }
    }

    fn note(&mut self, read: io::Result<usize>) -> Result<()> {
        match read.map_err(broker_lost)? {
            0 => return Err(Fault::unavailable("the broker ended the channel")),
            bytes => self.received = self.received.saturating_add(bytes),
        }
        Ok(())
    }
}

fn broker_lost(error: io::Error) -> Fault {
    Fault::Unavailable(format!("lost the broker: {error}"))
}
