//! One step of one move: the order for it, and what may be concluded from what the broker shows.

mod audit;
mod bindings;
mod drain;
mod evidence;
mod position;
mod refill;
mod room;
mod swap;
mod verify;
mod wire;

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_proto::v1::{Binding, Declaration, Manifest, Move, Staging, Step};

pub use self::audit::Standing;
pub use self::evidence::{Identity, Now, is_swapped_by_hand};
pub use self::refill::Start;
pub use self::room::Room;
pub use self::swap::Disposal;
pub use self::verify::delivery_limit;
use crate::model::MoveRules;

/// Begins the names of the exchanges that a move makes for itself.
const OWN_EXCHANGES: &str = "quorate.";

/// All that an executor needs to take a step.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Names the move in files, labels and exchanges. Unique among all runs.
    pub key: String,
    pub vhost: String,
    pub step: Step,
    pub plan: Move,
    pub source: Declaration,
    /// What the queue is to be, which follows from the plan and the aim.
    pub target: Declaration,
    pub aim: Aim,
    pub trial: Trial,
    pub clients: Clients,
    pub handling: Handling,
    pub contents: Contents,
    /// None until a swap has been done.
    pub landed: Option<Landed>,
    pub confirmed: Confirmed,
    /// How many messages the move may have repeated so far, beside those that its stage counts.
    pub possibly_repeated: u64,
    pub removal: Removal,
    pub staging: Staging,
    pub temporary_queue: String,
    /// The nodes that have not been given up.
    pub nodes: Vec<String>,
    /// The stage, as last journalled.
    pub manifest: Manifest,
    /// The messages that the stage must hold after a drain, but for those that expired.
    pub expected: u64,
    /// Each node's count of expired messages when the depths were read.
    pub expired_messages: BTreeMap<String, u64>,
    /// In percent.
    pub tolerance: f64,
    pub memory_budget: u64,
    /// Made behind the fence.
    pub later_bindings: Vec<Binding>,
}

/// What the queue becomes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aim {
    Target,
    /// The move was refused, so the queue gets its own declaration back.
    Source,
}

/// Whether the step may have been tried before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trial {
    First,
    Again,
}

/// Whether clients can reach the queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clients {
    /// Since the pass was planned.
    KeptOut,
    /// They are kept out again, after someone else lifted the fence.
    WereLetIn,
    In,
}

/// What may happen to the queue that has the name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handling {
    Replace,
    /// It may not be deleted: the stage goes into it.
    InPlace,
}

/// What the queue that has the name holds of the stage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contents {
    /// What the journal says.
    Sound,
    /// Any copies in it are of no use, and the refill starts again.
    Spoilt,
}

/// The queue that the last swap left.
#[derive(Clone, Debug, PartialEq)]
pub struct Landed {
    /// Empty for a queue with nothing to refill.
    pub label: String,
    pub age: Duration,
    /// Whether a release has begun, so that messages can expire from it, and from the queues that feed it.
    pub released: bool,
}

/// How much of the stage that queue has taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Confirmed {
    Exactly(u64),
    AtLeast(u64),
}

/// Whether the stage may go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    WithProof,
    /// The audit found so many messages missing, with no explanation.
    Barred(u64),
    /// The stage has been given up, or holds nothing that the broker lacks.
    WithoutProof,
}

impl Confirmed {
    pub fn new(count: u64, is_exact: bool) -> Self {
        if is_exact { Self::Exactly(count) } else { Self::AtLeast(count) }
    }

    pub fn count(self) -> u64 {
        let (Self::Exactly(count) | Self::AtLeast(count)) = self;
        count
    }

    pub fn is_exact(self) -> bool {
        matches!(self, Self::Exactly(_))
    }
}

impl Aim {
    /// The source's declaration and the one aimed at. None if the plan lacks one.
    pub(crate) fn declarations(self, plan: &Move) -> Option<(Declaration, Declaration)> {
        let aimed = if self == Self::Source { &plan.source } else { &plan.target };
        plan.source.clone().zip(aimed.clone())
    }
}

impl Task {
    pub fn is_restoring(&self) -> bool {
        self.aim == Aim::Source
    }

    pub fn is_repeat(&self) -> bool {
        self.trial == Trial::Again
    }

    pub fn is_live(&self) -> bool {
        self.clients == Clients::In
    }

    pub fn is_swapped(&self) -> bool {
        self.landed.is_some()
    }

    /// Of the queue that the last swap left. Empty if there is none.
    pub fn label(&self) -> &str {
        self.landed.as_ref().map_or("", |landed| &landed.label)
    }

    /// With clients connected a queue is never replaced.
    pub fn is_in_place(&self) -> bool {
        self.handling == Handling::InPlace || self.is_live()
    }

    /// Whether the messages go back into a queue like the one that they came from.
    pub fn puts_back(&self) -> bool {
        self.is_restoring() || self.plan.is_rebuild()
    }

    /// Whether a drain writes to the temporary queue. A full spool disk may be why a move was refused.
    pub fn prefers_queue(&self) -> bool {
        self.staging == Staging::Queue || self.is_restoring()
    }

    /// Whether the temporary queue may hold part of the stage.
    pub fn may_use_queue(&self) -> bool {
        self.prefers_queue() || self.manifest.segments.iter().any(|segment| segment.nodes.is_empty())
    }

    /// Keeps auto-delete exchanges alive during the swap.
    pub fn placeholder_exchange(&self) -> String {
        format!("{OWN_EXCHANGES}hold.{}", self.key)
    }

    /// The exchanges of its own that the move may have left in the broker.
    pub fn leftover_exchanges(&self) -> Vec<String> {
        let is_given_up = self.removal == Removal::WithoutProof;
        // A stage of the first stored format may have been refilled in part through a private fanout.
        let fanout = (self.manifest.keyed || is_given_up).then(|| format!("{OWN_EXCHANGES}refill.{}", self.key));
        let may_be_held = (self.is_restoring() || is_given_up) && !self.plan.fragile_exchanges.is_empty();
        fanout.into_iter().chain(may_be_held.then(|| self.placeholder_exchange())).collect()
    }

    /// The nodes to take the step on, best first. The drain runs beside the old leader and the rest beside the new
    /// one. Failing that, beside a spool copy.
    pub fn preferred_nodes(&self) -> Vec<&String> {
        let planned = match self.step {
            Step::Drain => [&self.plan.source_node, &self.plan.peer_node],
            _ => [&self.plan.target_node, &self.plan.source_node],
        };
        let keepers = self.manifest.segments.iter().flat_map(|segment| &segment.nodes);
        planned.into_iter().chain(keepers).chain(&self.nodes).filter(|node| self.nodes.contains(node)).collect()
    }

    /// How many of so many messages may be missing unexplained.
    fn tolerated(&self, messages: u64) -> u64 {
        (messages as f64 * self.tolerance / 100.0) as u64
    }
}
