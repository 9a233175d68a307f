//! A virtual host's policies, and which of them the broker applies to a queue.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use quorate_core::definitions::value;
use quorate_core::planner::{Matcher, merge_policies};
use quorate_proto::v1::{Policy, Queue, Value};
use serde::Deserialize;

use super::arguments::Table;
use super::listing::Listing;
use super::row::{Row, Told};
use crate::management::{ApiError, Management};

pub(crate) struct Policies {
    pub(super) version: String,
    /// In order of name: the API does not show the broker's own order.
    pub(super) ordinary: Vec<Policy>,
    pub(super) operator: Vec<Policy>,
    /// Here because all who read this virtual host's queues share its policies.
    pub(super) listing: Listing,
}

#[derive(Deserialize)]
struct PolicyRow {
    name: String,
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: String,
    priority: f64,
    definition: Table,
}

impl Policies {
    pub(crate) async fn read(api: &Management, vhost: &str) -> Result<Self, ApiError> {
        let read = async |kind| {
            let policy = |PolicyRow { name, pattern, apply_to, priority, definition: table }| Policy {
                name,
                pattern,
                apply_to,
                priority: priority as i64,
                definition: definition(&table),
            };
            Ok(api.get::<Vec<PolicyRow>>(&[kind, vhost]).await?.into_iter().map(policy).collect())
        };
        let (version, ordinary, operator) =
            tokio::try_join!(api.broker_version(), read("policies"), read("operator-policies"))?;
        Ok(Self { version, ordinary, operator, listing: Listing::default() })
    }

    pub(super) fn applied(&self) -> Applied<'_> {
        Applied { policies: self, ordinary: OnceCell::new(), operator: Matcher::new(&self.operator, &self.version) }
    }

    fn named(&self, name: &str) -> Option<&Policy> {
        self.ordinary.iter().find(|policy| policy.name == name)
    }

    /// Whether the broker names a policy that was made after these were read.
    pub(super) fn are_older_than(&self, row: &Row) -> bool {
        matches!(row.policy(), Told::Name(name) if self.named(name).is_none())
    }
}

/// Takes what the broker says of a queue's policies, and works out only the rest.
pub struct Applied<'a> {
    policies: &'a Policies,
    ordinary: OnceCell<Matcher<'a>>,
    operator: Matcher<'a>,
}

impl<'a> Applied<'a> {
    pub fn queue(&self, row: &Row) -> Queue {
        row.queue(self.definition(row))
    }

    fn definition(&self, row: &Row) -> BTreeMap<String, Value> {
        let ordinary = match row.policy() {
            Told::Definition(table) => return definition(table),
            Told::Name(name) => self.policies.named(name),
            Told::NoPolicy => None,
            Told::Nothing => self.contenders(row).first().copied(),
        };
        merge_policies([ordinary, self.operator.contenders(&row.name, row.kind()).first().copied()])
    }

    /// The policies that could be the queue's.
    pub fn contenders(&self, row: &Row) -> Vec<&'a Policy> {
        let Policies { ordinary, version, .. } = self.policies;
        self.ordinary.get_or_init(|| Matcher::new(ordinary, version)).contenders(&row.name, row.kind())
    }
}

fn definition(table: &Table) -> BTreeMap<String, Value> {
    table.0.iter().map(|(key, json)| (key.clone(), value(json.clone()))).collect()
}
