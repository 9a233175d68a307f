//! How long moves take. The constants were measured on three nodes that share two cores.

use std::time::Duration;

use quorate_proto::v1::Move;

/// Raising and lifting the fence, and planning behind it.
const SECONDS_A_RUN: f64 = 1.0;
const SECONDS_A_QUEUE: f64 = 0.017;
const SECONDS_A_BINDING: f64 = 0.002;
const SECONDS_A_MESSAGE: f64 = 100e-6;
const SECONDS_A_BYTE: f64 = 16e-9;
/// The drain's part of the copying. The refill has the rest.
const DRAIN_SHARE: f64 = 0.35;

/// How long clients are kept out while these moves are made.
pub fn estimate(moves: &[Move]) -> Duration {
    if moves.is_empty() {
        return Duration::ZERO;
    }
    let fenced = |step: &Move| {
        let drain = if step.drain_early { 0.0 } else { DRAIN_SHARE };
        let refill = if step.refill_late { 0.0 } else { 1.0 - DRAIN_SHARE };
        seconds(step, drain + refill)
    };
    duration(SECONDS_A_RUN + moves.iter().map(fenced).sum::<f64>())
}

/// All of one move's work, inside the fence or not.
pub fn of_move(step: &Move) -> Duration {
    duration(seconds(step, 1.0))
}

fn seconds(step: &Move, share_of_copying: f64) -> f64 {
    let copying = step.messages as f64 * SECONDS_A_MESSAGE + step.bytes as f64 * SECONDS_A_BYTE;
    SECONDS_A_QUEUE + step.bindings.len() as f64 * SECONDS_A_BINDING + copying * share_of_copying
}

fn duration(seconds: f64) -> Duration {
    Duration::from_millis((seconds * 1000.0).ceil() as u64)
}
