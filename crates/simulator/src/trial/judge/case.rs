//! The evidence.

use std::cell::RefCell;

use quorate_proto::v1::{QueueProgress, Run};

use crate::cluster::{Queue, State};
use crate::system::Machines;
use crate::trial::applications::Applications;
use crate::trial::mishaps::Mishap;
use crate::trial::record::Record;
use crate::trial::scene::{Scene, VHOST};

/// The error says what is wrong.
pub type Verdict = Result<(), String>;

/// What the run reported when it had stopped.
pub struct Stop {
    pub run: Run,
    pub queues: Vec<QueueProgress>,
}

pub struct Case<'a> {
    pub scene: &'a Scene,
    pub machines: &'a Machines,
    pub state: &'a State,
    pub record: &'a Record,
    pub applications: &'a Applications,
    /// Oldest first.
    pub stops: &'a [Stop],
    /// The known ones that were met with.
    pub shortfalls: RefCell<Vec<&'static str>>,
}

impl Case<'_> {
    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.state.queues.iter().filter(|queue| queue.vhost == VHOST)
    }

    /// Whether its stage was kept, and so put back with clients connected.
    pub fn was_kept(&self, queue: &str) -> bool {
        self.stops.iter().flat_map(|stop| &stop.run.kept_stages).any(|stage| stage.queue == queue)
    }

    pub fn brokers_died(&self) -> bool {
        self.record.any(Mishap::kills_brokers)
    }

    pub fn was_meddled_with(&self) -> bool {
        self.record.any(Mishap::meddles)
    }

    /// Whether the operator did anything to this queue, or let clients in to it.
    pub fn was_disturbed(&self, queue: &str) -> bool {
        self.record.has(Mishap::OperatorLiftsTheFence)
            || self.record.mishaps.iter().any(|(mishap, target)| mishap.meddles() && target == queue)
    }
}

/// Gives the verdict if the condition does not hold.
macro_rules! require {
    ($holds:expr, $($verdict:tt)+) => {
        if !$holds {
            return Err(format!($($verdict)+));
        }
    };
}
pub(super) use require;
