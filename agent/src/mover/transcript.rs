//! Turns deliveries into the publishes that will put them back.

use bytesize::ByteSize;
use quorate_proto::v1::Manifest;

use crate::amqp::method::{self, Method};
use crate::amqp::{Boundaries, Frame, Kind, Properties, write_without_header};
use crate::fault::{Fault, Result};

/// A quorum queue adds it to a redelivery, as after a drain that was cut short. It is no part of the stored message.
const DELIVERY_COUNT: &str = "x-delivery-count";

/// What the broker will accept from the refill.
pub struct Limits {
    pub max_message_size: u64,
    /// The only `user_id` allowed, for a login that may not impersonate.
    pub user_id: Option<String>,
}

pub struct Transcript<'a> {
    queue: &'a str,
    refill_exchange: String,
    limits: Option<Limits>,
    from_quorum: bool,
    boundaries: Boundaries,
    /// The delivery whose header comes next.
    routing_key: Vec<u8>,
    counted: bool,
    /// Not yet staged.
    pub frames: Vec<u8>,
    /// Whole messages, which is also the last one's delivery tag.
    pub messages: u64,
    /// The earlier segments, and sums that include this one.
    pub manifest: Manifest,
}

impl<'a> Transcript<'a> {
    pub fn new(
        queue: &'a str,
        refill_exchange: String,
        limits: Option<Limits>,
        manifest: Manifest,
        from_quorum: bool,
    ) -> Self {
        Self {
            queue,
            refill_exchange,
            limits,
            from_quorum,
            boundaries: Boundaries::default(),
            routing_key: Vec::new(),
            counted: false,
            frames: Vec::new(),
            messages: 0,
            manifest,
        }
    }

    /// False for a reply to a request, which is no part of a delivery.
    pub fn add(&mut self, frame: &Frame) -> Result<bool> {
        match frame.kind {
            Kind::Method => match Method::parse(frame.payload)? {
                // The key that follows is empty, and so not the queue's name.
                Method::LongKey => {}
                method => return self.begin(method),
            },
            Kind::Header => self.publish(&Properties::parse(frame.payload)?)?,
            Kind::Body => {}
        }
        match frame.kind {
            Kind::Header if self.counted => write_without_header(&mut self.frames, frame.payload, DELIVERY_COUNT)?,
            _ => self.frames.extend_from_slice(frame.raw),
        }
        self.messages += u64::from(self.boundaries.ends_message(frame)?);
        Ok(true)
    }

    fn begin(&mut self, method: Method) -> Result<bool> {
        match method {
            Method::Deliver { redelivered, routing_key } => {
                self.counted = redelivered && self.from_quorum;
                routing_key.clone_into(&mut self.routing_key);
                Ok(true)
            }
            Method::Cancelled => Err(Fault::Unavailable("the queue lost its leader".into())),
            _ => Ok(false),
        }
    }

    fn publish(&mut self, properties: &Properties) -> Result<()> {
        if let Some(limits) = &self.limits {
            limits.admit(properties)?;
        }
        // The default exchange needs no setting up, but would follow any other key, or a CC header, into other queues.
        let keyed = self.routing_key != self.queue.as_bytes() || properties.has_header("CC")?;
        method::write_publish(&mut self.frames, if keyed { &self.refill_exchange } else { "" }, &self.routing_key);
        self.manifest.keyed |= keyed;
        if let Some(ttl) = properties.ttl_ms {
            let earlier = self.manifest.expiring.then(|| self.manifest.shortest_ttl_ms.unwrap_or(0));
            (self.manifest.expiring, self.manifest.shortest_ttl_ms) = (true, Some(ttl.min(earlier.unwrap_or(ttl))));
        }
        self.manifest.bytes += properties.body_size;
        Ok(())
    }
}

impl Limits {
    fn admit(&self, properties: &Properties) -> Result<()> {
        if properties.body_size > self.max_message_size {
            return Err(Fault::Refused(format!(
                "a message of {} is above the broker's max_message_size of {}: raise it, or consume that message",
                ByteSize(properties.body_size),
                ByteSize(self.max_message_size),
            )));
        }
        match (&self.user_id, properties.user_id) {
            (Some(login), Some(user_id)) if login.as_bytes() != user_id => Err(Fault::Refused(format!(
                "a message has the user_id {:?}: give {login:?} the impersonator tag",
                String::from_utf8_lossy(user_id),
            ))),
            _ => Ok(()),
        }
    }
}
