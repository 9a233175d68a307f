//! Which bindings a queue should have, and which it lacks.

use std::collections::{BTreeSet, HashSet};

use quorate_proto::v1::Binding;

use super::{OWN_EXCHANGES, Task};
use crate::observation::Observation;

/// What makes two bindings of one queue the same. The order of arguments does not matter.
fn identity(binding: &Binding) -> (&str, &str, BTreeSet<[&[u8]; 2]>) {
    let arguments = binding.arguments.iter().map(|argument| [&*argument.encoded, &*argument.term]);
    (&binding.source, &binding.routing_key, arguments.collect())
}

impl Task {
    /// The planned bindings, and any made since, which the management API allows behind the fence.
    pub(super) fn noted_bindings(&self) -> impl Iterator<Item = &Binding> {
        self.plan.bindings.iter().chain(&self.later_bindings)
    }

    /// The exchanges that an observation of the bindings asks about.
    pub fn binding_sources(&self) -> Vec<&str> {
        self.noted_bindings().map(|binding| binding.source.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Those that the journal does not have.
    pub fn unnoted_bindings<'a>(&self, seen: &'a Observation) -> Vec<&'a Binding> {
        let noted: HashSet<_> = self.noted_bindings().map(identity).collect();
        let is_own =
            |binding: &Binding| binding.source.starts_with(OWN_EXCHANGES) && binding.source.ends_with(&self.key);
        seen.bindings.iter().filter(|binding| !is_own(binding) && !noted.contains(&identity(binding))).collect()
    }

    pub fn has_unplanned_bindings(&self, seen: &Observation) -> bool {
        !self.later_bindings.is_empty() || !self.unnoted_bindings(seen).is_empty()
    }

    /// The noted bindings whose exchange still exists.
    pub fn wanted_bindings(&self, seen: &Observation) -> Vec<&Binding> {
        self.noted_bindings().filter(|binding| !seen.missing_exchanges.contains(&binding.source)).collect()
    }

    pub fn missing_bindings(&self, seen: &Observation) -> Vec<&Binding> {
        let bound: HashSet<_> = seen.bindings.iter().map(identity).collect();
        self.wanted_bindings(seen).into_iter().filter(|binding| !bound.contains(&identity(binding))).collect()
    }

    /// One of the bindings for each auto-delete exchange, which would go with its last.
    pub fn lifelines<'a>(&self, bindings: &[&'a Binding]) -> Vec<&'a Binding> {
        let auto_deleted = self.plan.fragile_exchanges.iter().filter(|exchange| exchange.auto_delete);
        auto_deleted.filter_map(|exchange| bindings.iter().copied().find(|it| it.source == exchange.name)).collect()
    }
}
