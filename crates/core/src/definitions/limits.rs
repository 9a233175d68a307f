//! Refuses a file that is too large to plan, by counting its parts before any of them is kept.

use std::fmt;

use anyhow::{Result, ensure};
use quorate_proto::v1::Vhost;
use serde::{
    Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

/// The sections that are read, and how many entries each may have.
pub const SECTIONS: [(&str, usize); 6] = [
    ("vhosts", 20_000),
    ("queues", 200_000),
    ("exchanges", 100_000),
    ("bindings", 750_000),
    ("policies", 20_000),
    ("parameters", 50_000),
];
/// For all that is inside the entries' arguments, definitions and values together.
pub const MAX_NESTED_VALUES: usize = 1_000_000;
/// Each policy is tried on each queue and exchange of its virtual host.
const MAX_PAIRS: usize = 500_000_000;
pub const REMEDY: &str = "export one virtual host at a time, or check the running cluster";

pub fn check_file(text: &str) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(text);
    Counter { depth: 0, section: None, nested: &mut 0 }.deserialize(&mut parser)
}

pub fn check_host(vhost: &Vhost) -> Result<()> {
    let (names, policies) =
        (vhost.queues.len() + vhost.exchanges.len(), vhost.policies.len() + vhost.operator_policies.len());
    ensure!(
        names.saturating_mul(policies) <= MAX_PAIRS,
        "virtual host {:?} has {policies} policies for {names} queues and exchanges, which is above the limit of \
         {MAX_PAIRS} pairs; check its queues in parts",
        vhost.name
    );
    Ok(())
}

/// Depth 0 is the file, 1 a section, 2 an entry and 3 one of its fields.
struct Counter<'a> {
    depth: usize,
    section: Option<(&'static str, usize)>,
    nested: &'a mut usize,
}

impl Counter<'_> {
    fn child(&mut self) -> Counter<'_> {
        Counter { depth: self.depth + 1, section: self.section, nested: self.nested }
    }
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        *self.nested += usize::from(self.depth > 3 && self.section.is_some());
        if *self.nested > MAX_NESTED_VALUES {
            let problem = format!("its arguments and definitions are above the limit of {MAX_NESTED_VALUES} values");
            return Err(Error::custom(format!("{problem}; {REMEDY}")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let mut count = 0;
        while items.next_element_seed(self.child())?.is_some() {
            count += 1;
            if let Some((name, limit)) = self.section.filter(|&(_, limit)| self.depth == 1 && count > limit) {
                return Err(Error::custom(format!("{name:?} is above the limit of {limit} entries; {REMEDY}")));
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while self.depth == 0
            && let Some(key) = entries.next_key::<String>()?
        {
            self.section = SECTIONS.into_iter().find(|(name, _)| *name == key);
            entries.next_value_seed(self.child())?;
        }
        while self.depth > 0 && entries.next_key::<IgnoredAny>()?.is_some() {
            entries.next_value_seed(self.child())?;
        }
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}
