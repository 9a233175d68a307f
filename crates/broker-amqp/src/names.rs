//! The exchanges that this adapter makes for itself. Each has its run's id in its name.

use quorate_engine::broker::Place;

const LABELS: &str = "quorate.labels.";
const REFILL: &str = "quorate.refill.";

/// A label is a binding to it, since a binding ends with its queue.
pub fn labels_exchange(at: Place<'_>) -> String {
    format!("{LABELS}{}", at.key.split('.').next().unwrap_or(at.key))
}

/// The fanout that takes a message to its queue under its own routing key, and nowhere else.
pub fn refill_exchange(at: Place<'_>) -> String {
    format!("{REFILL}{}", at.key)
}

/// A new name each time. It is swept with the fanouts if it is left behind.
pub fn passing_exchange(at: Place<'_>) -> String {
    format!("{}.{:016x}", refill_exchange(at), rand::random::<u64>())
}

/// The id of the run that made the exchange, if one did.
pub fn run_of(exchange: &str) -> Option<&str> {
    exchange.strip_prefix(LABELS).or(exchange.strip_prefix(REFILL))?.split('.').next()
}
