//! The planner's settings, and what makes a request's options valid.

use quorate_proto::v1::{BatchOrder, DefaultQueueType, Fence, Options, Reopen, SnapshotKind, Staging};

use super::causes;

/// The limits that system checks compare against.
#[derive(Clone, Debug, PartialEq)]
pub struct Thresholds {
    /// No node may lead more than this many times the average share of the host's mirrored queues. With none, an
    /// imbalance is only a warning.
    pub max_leader_skew: Option<f64>,
    /// Leader balance is judged from this many mirrored queues up.
    pub min_queues_for_balance: usize,
    /// The most memory that a node may use, in percent of its watermark.
    pub max_memory_percent: f64,
    /// The largest backlog that is browsed. A browse starts over after a crash, and leaves a full queue to delete.
    pub browse_limit: u64,
    /// A drain that consumes leaves a quarter of this unacknowledged.
    pub memory_budget: u64,
    /// Bytes that a node's data disk must have to spare beyond what the messages need.
    pub disk_headroom: u64,
    /// Whether the run has passed its check already, and plans again behind its fence.
    pub admitted: bool,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            max_leader_skew: None,
            min_queues_for_balance: 10,
            max_memory_percent: 40.0,
            browse_limit: 16 << 30,
            memory_budget: 256 << 20,
            disk_headroom: 500 << 20,
            admitted: false,
        }
    }
}

impl Thresholds {
    /// For the plans that a run makes behind its fence. A node that restarts then upsets the leaders' balance, which
    /// endangers no move, and what the clients were seen to do was judged while they were all there.
    pub fn once_admitted(&self) -> Self {
        Self { max_leader_skew: None, admitted: true, ..self.clone() }
    }
}

/// Says what is wrong with the options, if anything.
pub fn validate(options: &Options) -> Result<(), String> {
    options.accept.iter().try_for_each(|code| validate_accepted(code))?;
    if let Some(tolerance) = options.tolerance.filter(|percent| !(0.0..=100.0).contains(percent)) {
        return Err(format!("the tolerance is a percentage from 0 to 100, not {tolerance}"));
    }
    if options.max_outage.is_some_and(|limit| limit.seconds < 0 || limit.nanos < 0) {
        return Err("the maximum outage cannot be negative".into());
    }
    known::<BatchOrder>("batch_order", options.batch_order)?;
    known::<DefaultQueueType>("default_queue_type", options.default_queue_type)?;
    known::<Staging>("staging", options.staging)?;
    known::<Fence>("fence", options.fence)?;
    known::<SnapshotKind>("snapshot", options.snapshot)?;
    known::<Reopen>("reopen", options.reopen)
}

fn validate_accepted(code: &str) -> Result<(), String> {
    let problem = match causes::ALL.iter().find(|cause| cause.code == code) {
        Some(cause) if cause.is_acceptable() => return Ok(()),
        Some(_) => "cannot be accepted",
        None => "is not a finding code",
    };
    let acceptable: Vec<_> = causes::ALL.iter().filter(|cause| cause.is_acceptable()).map(|cause| cause.code).collect();
    Err(format!("{code:?} {problem}; --accept takes {}", acceptable.join(", ")))
}

fn known<Choice: TryFrom<i32>>(option: &str, number: i32) -> Result<(), String> {
    Choice::try_from(number).map(drop).map_err(|_| format!("{number} is not a choice of {option} in this version"))
}
