//! What can go wrong in a trial, and when it does.

use std::collections::VecDeque;

use super::scene::{Scene, TICKER};
use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mishap {
    CoordinatorDies,
    CoordinatorLosesItsState,
    AgentDies,
    AllOfQuorateDies,
    RequestOrReplyIsLost,
    ConnectionsBreak,
    SpoolDiskFills,
    BrokerDies,
    AllBrokersDie,
    /// An agent and its node, and what the agent had not synced.
    MachineLosesPower,
    EverythingLosesPower,
    /// The same with the agent's disk, until the run has stopped.
    MachineIsLost,
    OperatorInterrupts,
    /// The coordinator dies, and the operator ends the run from the agents.
    OperatorRescues,
    OperatorPurges,
    OperatorDeletes,
    OperatorRedeclares,
    OperatorBinds,
    OperatorLiftsTheFence,
    OperatorDeletesTheVhost,
}

use Mishap::*;

const OF_QUORATE: &[Mishap] = &[
    CoordinatorDies,
    CoordinatorLosesItsState,
    AgentDies,
    AgentDies,
    AgentDies,
    AllOfQuorateDies,
    RequestOrReplyIsLost,
    RequestOrReplyIsLost,
    ConnectionsBreak,
    SpoolDiskFills,
    OperatorInterrupts,
    OperatorRescues,
];
const OF_BROKERS: &[Mishap] =
    &[BrokerDies, BrokerDies, BrokerDies, AllBrokersDie, MachineLosesPower, EverythingLosesPower, MachineIsLost];
const OF_OPERATORS: &[Mishap] =
    &[OperatorPurges, OperatorDeletes, OperatorRedeclares, OperatorLiftsTheFence, OperatorLiftsTheFence];

impl Mishap {
    pub fn all() -> Vec<Self> {
        let mut all = [OF_QUORATE, OF_BROKERS, OF_OPERATORS, &[OperatorBinds, OperatorDeletesTheVhost]].concat();
        all.sort();
        all.dedup();
        all
    }

    pub fn kills_brokers(self) -> bool {
        OF_BROKERS.contains(&self)
    }

    /// Whether it changes the virtual host behind the run's back.
    pub fn meddles(self) -> bool {
        OF_OPERATORS.contains(&self) || matches!(self, OperatorBinds | OperatorDeletesTheVhost)
    }
}

/// How far a call moves a trial towards its next mishap. Those that go on while nothing happens do not.
pub fn weight(call: &str) -> u64 {
    match call {
        "report" | "health" | "list_journals" | "lease" => 0,
        "store_journal" | "write_journal" => 1,
        _ => 4,
    }
}

/// When a mishap strikes, counted from the one before.
#[derive(Clone, Copy, Debug)]
pub enum Cue {
    /// After calls of so much weight.
    Gap(u64),
    /// At the next call of this name.
    Call(&'static str),
}

/// Calls that are few, and in which much is at stake.
const CRITICAL_CALLS: &[&str] =
    &["raise_fence", "write_spool", "acknowledge", "delete_queue", "declare", "label", "publish", "unplug", "audit"];

impl Cue {
    /// Takes note of a call, and says whether it is the one.
    pub fn is_met_by(&mut self, call: &str) -> bool {
        match self {
            Self::Gap(gap) => {
                *gap = gap.saturating_sub(weight(call));
                *gap == 0 && weight(call) > 0
            }
            Self::Call(name) => *name == call,
        }
    }
}

pub fn schedule(dice: &mut Dice, scene: &Scene, is_wild: bool) -> VecDeque<(Cue, Mishap)> {
    let length = (150 + 350 * scene.queues.len() as u64) * if scene.rolls_back { 2 } else { 1 };
    let outside = dice.pick(&[&[][..], OF_BROKERS, OF_BROKERS, OF_OPERATORS]);
    let mut mishaps: Vec<_> = (0..dice.pick(&[0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 6]))
        .map(|_| if outside.is_empty() || dice.percent(40) { dice.pick(OF_QUORATE) } else { dice.pick(outside) })
        .collect();
    if scene.queue(TICKER).is_some() {
        mishaps.insert(dice.below(mishaps.len().min(1) + 1), OperatorBinds);
    } else if dice.percent(4) {
        mishaps.insert(dice.below(mishaps.len() + 1), OperatorDeletesTheVhost);
    }
    if !is_wild {
        tame(&mut mishaps, scene);
    }
    // Later ones mostly hit the recovery from the one before.
    let cue = |position| {
        let longest = if position == 0 { length } else { dice.pick(&[40, 150, 150, length / 2]) };
        if dice.percent(30) { Cue::Call(dice.pick(CRITICAL_CALLS)) } else { Cue::Gap(dice.within(0..longest)) }
    };
    (0..).map(cue).zip(mishaps).collect()
}

/// Leaves out the combinations that Quorate is known not to withstand: a second act of meddling, and work
/// by hand beside meddling, dying brokers, dead letters or an early reopening.
fn tame(mishaps: &mut Vec<Mishap>, scene: &Scene) {
    let mut has_meddled = false;
    mishaps.retain(|mishap| !(mishap.meddles() && std::mem::replace(&mut has_meddled, true)));
    if has_meddled
        || scene.has_dead_letters()
        || scene.is_early()
        || mishaps.iter().any(|mishap| mishap.kills_brokers())
    {
        mishaps.retain(|&mishap| mishap != OperatorRescues);
    }
}
