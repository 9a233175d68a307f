//! Compares a new queue, as the broker shows it, with what was planned.

use std::collections::{BTreeSet, HashSet};

use quorate_proto::v1::{Argument, Binding, Declaration, Queue, Value, value::Kind};

use crate::fault::{Fault, Result};
use crate::node::Observation;

pub const TYPE_ARGUMENT: &str = "x-queue-type";

/// What makes two bindings of one queue the same. The order of arguments does not matter.
pub fn identity(binding: &Binding) -> (&str, &str, BTreeSet<&[u8]>) {
    (&binding.source, &binding.routing_key, binding.arguments.iter().map(|argument| &*argument.encoded).collect())
}

/// A queue that is only put back is not held to a prediction of its policy.
pub fn declaration(made: &Observation, planned: &Declaration, bindings: &[&Binding], predicted: bool) -> Result<()> {
    let Some(queue) = &made.queue else { return Err(Fault::Unavailable("the new queue has vanished".into())) };
    let bound: HashSet<_> = made.bindings.iter().map(identity).collect();
    let difference = if queue.r#type != planned.r#type {
        format!("it is a {} queue", queue.r#type)
    } else if untyped(&queue.arguments) != untyped(&planned.arguments) {
        "its arguments differ".into()
    } else if let Some(binding) = bindings.iter().find(|binding| !bound.contains(&identity(binding))) {
        format!("it lacks its binding from {:?}", binding.source)
    } else if predicted && queue.effective_policy != planned.effective_policy {
        let keys = queue.effective_policy.keys().chain(planned.effective_policy.keys());
        let keys: BTreeSet<_> =
            keys.filter(|&key| queue.effective_policy.get(key) != planned.effective_policy.get(key)).collect();
        format!("its policy differs in {keys:?}")
    } else if queue.r#type == "quorum" && queue.replicas.len() + 1 < group_size(queue, made) {
        format!("it has {} replicas, not {}", queue.replicas.len() + 1, group_size(queue, made))
    } else {
        return Ok(());
    };
    Err(Fault::Refused(format!("the new queue is not as planned: {difference}")))
}

fn untyped(arguments: &[Argument]) -> BTreeSet<&[u8]> {
    arguments.iter().filter(|argument| argument.name != TYPE_ARGUMENT).map(|argument| &*argument.encoded).collect()
}

fn group_size(queue: &Queue, made: &Observation) -> usize {
    let own = queue.arguments.iter().find(|argument| argument.name == "x-quorum-initial-group-size");
    match own.and_then(|argument| argument.value.as_ref()) {
        Some(Value { kind: Some(Kind::Integer(size)) }) => usize::try_from(*size).unwrap_or_default(),
        _ => made.quorum_group_size,
    }
    .min(made.nodes)
}
