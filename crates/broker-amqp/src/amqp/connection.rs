//! One connection, with a task that reads it and writes it.

use std::convert::Infallible;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, ReadHalf, WriteHalf};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::channel::Channel;
use super::endpoint::{Endpoint, Socket};
use super::error::AmqpError;
use super::frame::{Frame, Kind};
use super::handshake::{self, HEARTBEAT_SECONDS};
use super::method::{self, Method};
use super::routes::{Room, Shared};

const READ_BYTES: usize = 128 << 10;
const WAITING_READS: usize = 12;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const HEARTBEAT: [u8; 8] = [Kind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, 0xCE];

/// Dropping it ends it, and its channels.
pub struct Connection {
    /// As the management API shows it among the client's properties. No other connection has it.
    pub name: String,
    /// At this end.
    pub port: u16,
    shared: Shared,
    frame_max: usize,
}

impl Connection {
    /// What the names of all of Quorate's connections begin with.
    pub const NAME: &str = "Quorate ";

    pub async fn open(endpoint: &Endpoint, vhost: &str) -> Result<Self, AmqpError> {
        let name = format!("{}{:016x}", Self::NAME, rand::random::<u64>());
        let opened = timeout(HANDSHAKE_TIMEOUT, handshake::open(endpoint, vhost, &name)).await;
        let opened = opened.map_err(|_| AmqpError::Lost("the login was not answered".into()))??;
        let (output, to_write) = mpsc::unbounded_channel();
        let shared = Shared::new(output, opened.channel_max);
        tokio::spawn(serve(opened.socket, shared.clone(), to_write));
        Ok(Self { name, port: opened.port, shared, frame_max: opened.frame_max })
    }

    pub async fn channel(&self) -> Result<Channel, AmqpError> {
        self.channel_of("").await
    }

    /// One that `evict` ends.
    pub async fn channel_of(&self, key: &str) -> Result<Channel, AmqpError> {
        self.open_channel(key, Semaphore::MAX_PERMITS).await
    }

    /// For a consumer, whose deliveries must not pile up here. While it is not read, no other channel gets anything.
    pub async fn paced_channel_of(&self, key: &str) -> Result<Channel, AmqpError> {
        self.open_channel(key, WAITING_READS).await
    }

    async fn open_channel(&self, key: &str, waiting_runs: usize) -> Result<Channel, AmqpError> {
        let (number, input) = self.shared.routes().add(key, waiting_runs)?;
        let mut channel = Channel::new(self.shared.clone(), number, input, self.frame_max);
        channel.call(method::open_channel()).await.map(|()| channel)
    }

    /// Returns once the broker has closed every channel of this key, after all that was sent on them.
    pub async fn evict(&self, key: &str) {
        let closing = self.shared.routes().close_all_of(key);
        for mut presence in closing {
            _ = presence.changed().await;
        }
    }

    pub fn is_open(&self) -> bool {
        self.shared.routes().failure.borrow().is_none()
    }

    /// Resolves when the connection has ended, with the cause.
    pub async fn lost(&self) -> AmqpError {
        let mut failure = self.shared.routes().failure.subscribe();
        let cause = failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.unwrap_or_else(|| AmqpError::Lost("it was closed".into()))
    }

    /// Waits briefly for the broker to have closed it.
    pub async fn close(&self) {
        _ = self.shared.routes().write(0, method::close_connection(), None);
        _ = timeout(CLOSE_TIMEOUT, self.lost()).await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.routes().fail(AmqpError::Lost("it was closed".into()));
    }
}

async fn serve(socket: Box<dyn Socket>, shared: Shared, to_write: mpsc::UnboundedReceiver<(Vec<u8>, Room)>) {
    let (input, output) = tokio::io::split(socket);
    let mut failure = shared.routes().failure.subscribe();
    let Err(error) = tokio::select! {
        outcome = read(input, &shared) => outcome,
        outcome = write(BufWriter::with_capacity(READ_BYTES, output), to_write) => outcome,
        _ = failure.wait_for(Option::is_some) => return,
    };
    shared.routes().fail(error);
}

async fn write(
    mut output: BufWriter<WriteHalf<Box<dyn Socket>>>,
    mut to_write: mpsc::UnboundedReceiver<(Vec<u8>, Room)>,
) -> Result<Infallible, AmqpError> {
    loop {
        let next = timeout(Duration::from_secs(HEARTBEAT_SECONDS.into()) / 2, to_write.recv()).await.ok().flatten();
        output.write_all(next.as_ref().map_or(&HEARTBEAT[..], |(frames, _)| frames)).await?;
        if to_write.is_empty() {
            output.flush().await?;
        }
    }
}

async fn read(mut socket: ReadHalf<Box<dyn Socket>>, shared: &Shared) -> Result<Infallible, AmqpError> {
    let mut buffer = BytesMut::new();
    loop {
        let Some((number, length, ending)) = first_run(&buffer)? else {
            buffer.reserve(READ_BYTES);
            let read = timeout(Duration::from_secs(HEARTBEAT_SECONDS.into()) * 2, socket.read_buf(&mut buffer)).await;
            if read.map_err(|_| AmqpError::Lost("the broker has fallen silent".into()))?? == 0 {
                return Err(AmqpError::Lost("it was closed".into()));
            }
            continue;
        };
        let (run, input) = (buffer.split_to(length).freeze(), shared.routes().input(number));
        match ending {
            Some(Ending::ByBroker(error)) if number == 0 => return Err(error),
            Some(Ending::Confirmed) if number == 0 => return Err(AmqpError::Lost("it was closed".into())),
            Some(ending) => {
                let mut routes = shared.routes();
                routes.remove(number);
                if matches!(ending, Ending::ByBroker(_)) {
                    routes.write(number, method::confirm_closing(), None)?;
                }
            }
            None => {}
        }
        if let Some(input) = input {
            _ = input.send(run).await;
        }
    }
}

enum Ending {
    ByBroker(AmqpError),
    Confirmed,
}

/// The whole frames of one channel that the bytes start with: its number, their length, and whether they end it.
fn first_run(bytes: &[u8]) -> Result<Option<(u16, usize, Option<Ending>)>, AmqpError> {
    let Some(Frame { channel, .. }) = Frame::first(bytes)? else { return Ok(None) };
    let (mut length, mut ending) = (0, None);
    while let Some(frame) = Frame::first(&bytes[length..])?.filter(|it| it.channel == channel && ending.is_none()) {
        length += frame.raw.len();
        if frame.kind == Kind::Method {
            ending = match Method::parse(frame.payload)?.unless_closed() {
                Err(error) => Some(Ending::ByBroker(error)),
                Ok(method) => (method == Method::ClosingConfirmed).then_some(Ending::Confirmed),
            };
        }
    }
    Ok(Some((channel, length, ending)))
}
