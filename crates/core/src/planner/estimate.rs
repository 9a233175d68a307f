//! How long moves take. The constants were measured on three nodes that share two cores.

use std::time::Duration;

use quorate_proto::v1::{Move, Staging};

/// Raising and lifting the fence, and planning behind it.
const SECONDS_A_RUN: f64 = 0.3;
const SECONDS_A_QUEUE: f64 = 0.02;
const SECONDS_A_BINDING: f64 = 0.0025;
const SECONDS_A_MESSAGE: f64 = 60e-6;
const SECONDS_A_BYTE: f64 = 16e-9;
/// The drain's part of the copying. The refill has the rest.
const DRAIN_SHARE: f64 = 0.35;
/// Consuming a backlog instead of browsing it makes the drain so many times as long.
const CONSUMING: f64 = 2.5;

/// How long clients are kept out while these moves are made.
pub fn estimate<'a>(moves: impl IntoIterator<Item = &'a Move>, staging: Staging) -> Duration {
    let fenced = moves.into_iter().map(|step| seconds(step, staging, !step.drain_early, !step.refill_late));
    fenced.reduce(|sum, next| sum + next).map_or(Duration::ZERO, |sum| duration(SECONDS_A_RUN + sum))
}

/// All of one move's work, inside the fence or not.
pub fn of_move(step: &Move, staging: Staging) -> Duration {
    duration(seconds(step, staging, true, true))
}

fn seconds(step: &Move, staging: Staging, with_drain: bool, with_refill: bool) -> f64 {
    // A temporary queue is one more queue, and takes each byte once more. Its messages are packed.
    let queues = if staging == Staging::Queue && step.messages > 0 { 2.0 } else { 1.0 };
    let copying = step.messages as f64 * SECONDS_A_MESSAGE + queues * step.bytes as f64 * SECONDS_A_BYTE;
    let drain = f64::from(with_drain) * DRAIN_SHARE * if step.browsable { 1.0 } else { CONSUMING };
    let refill = f64::from(with_refill) * (1.0 - DRAIN_SHARE);
    queues * SECONDS_A_QUEUE + step.bindings.len() as f64 * SECONDS_A_BINDING + copying * (drain + refill)
}

fn duration(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).ceil() as u64)
}
