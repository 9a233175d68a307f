//! A connection's open channels. Whatever is sent passes here, so that nothing is sent on one that has closed, which
//! would cost the whole connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::sync::{SemaphorePermit, mpsc, watch};

use super::error::AmqpError;
use super::frame::address;
use super::method;

/// A share of the memory for what waits to be written.
pub type Room = Option<SemaphorePermit<'static>>;

pub struct Routes {
    output: mpsc::UnboundedSender<(Vec<u8>, Room)>,
    channels: HashMap<u16, Route>,
    channel_max: u16,
    /// Numbers go round, so that a late frame finds no new owner.
    last_number: u16,
    pub failure: watch::Sender<Option<AmqpError>>,
}

struct Route {
    /// Takes runs of whole frames.
    input: mpsc::Sender<Bytes>,
    key: String,
    is_closing: bool,
    /// Never sent on: dropping it tells that the channel has gone.
    presence: watch::Sender<()>,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<Routes>>);

impl Shared {
    pub fn new(output: mpsc::UnboundedSender<(Vec<u8>, Room)>, channel_max: u16) -> Self {
        let failure = watch::Sender::new(None);
        Self(Arc::new(Mutex::new(Routes { output, channels: HashMap::new(), channel_max, last_number: 0, failure })))
    }

    pub fn routes(&self) -> MutexGuard<'_, Routes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Routes {
    /// Reading the connection pauses while so many runs of frames wait for the channel's owner.
    pub fn add(&mut self, key: &str, waiting_runs: usize) -> Result<(u16, mpsc::Receiver<Bytes>), AmqpError> {
        self.failure.borrow().clone().map_or(Ok(()), Err)?;
        let mut numbers = (self.last_number..self.channel_max).chain(0..self.last_number).map(|before| before + 1);
        let free = numbers.find(|number| !self.channels.contains_key(number));
        self.last_number = free.ok_or_else(|| AmqpError::Lost("it has no channel to spare".into()))?;
        let (input, receiver) = mpsc::channel(waiting_runs);
        let route = Route { input, key: key.into(), is_closing: false, presence: watch::Sender::new(()) };
        self.channels.insert(self.last_number, route);
        Ok((self.last_number, receiver))
    }

    pub fn input(&self, number: u16) -> Option<mpsc::Sender<Bytes>> {
        self.channels.get(&number).map(|route| route.input.clone())
    }

    /// What is sent on a channel that has closed is dropped. Its owner learns why when it next reads.
    pub fn send(&self, number: u16, frames: Vec<u8>, room: Room) -> Result<(), AmqpError> {
        if self.channels.get(&number).is_some_and(|route| !route.is_closing) {
            self.write(number, frames, room)
        } else {
            Ok(())
        }
    }

    pub fn write(&self, number: u16, mut frames: Vec<u8>, room: Room) -> Result<(), AmqpError> {
        address(&mut frames, number)?;
        _ = self.output.send((frames, room));
        Ok(())
    }

    /// The receiver's sender is dropped once the channel is gone.
    pub fn close(&mut self, number: u16) -> Option<watch::Receiver<()>> {
        _ = self.send(number, method::close_channel(), None);
        let route = self.channels.get_mut(&number)?;
        route.is_closing = true;
        Some(route.presence.subscribe())
    }

    pub fn close_all_of(&mut self, key: &str) -> Vec<watch::Receiver<()>> {
        let numbers: Vec<_> = self.channels.iter().filter(|(_, route)| route.key == key).map(|(&it, _)| it).collect();
        numbers.into_iter().filter_map(|number| self.close(number)).collect()
    }

    pub fn remove(&mut self, number: u16) {
        self.channels.remove(&number);
    }

    pub fn fail(&mut self, error: AmqpError) {
        self.failure.send_modify(|failure| _ = failure.get_or_insert(error));
        self.channels.clear();
    }
}
