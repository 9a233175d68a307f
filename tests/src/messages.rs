//! Backlogs to load, and the judge of what comes back.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Result, bail};
use lapin::BasicProperties;
use lapin::types::ShortString;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// What a migration must keep of a message.
#[derive(Clone, PartialEq)]
pub struct Message {
    pub routing_key: String,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Message {
    /// A persistent message.
    pub fn new(routing_key: &str, body: impl Into<Vec<u8>>) -> Self {
        let properties = BasicProperties::default().with_delivery_mode(2);
        Self { routing_key: routing_key.into(), properties, body: body.into() }
    }

    pub fn with(self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        Self { properties: change(self.properties), ..self }
    }

    /// Whether `found` is this message. A move shortens a TTL to the time that is left.
    fn is_kept_as(&self, found: &Self) -> bool {
        let milliseconds = |ttl: &ShortString| ttl.as_str().parse::<u64>().ok();
        match (self.properties.expiration(), found.properties.expiration()) {
            (Some(ttl), Some(left))
                if milliseconds(left).zip(milliseconds(ttl)).is_some_and(|(left, ttl)| left < ttl) =>
            {
                self.clone().with(|properties| properties.with_expiration(left.clone())) == *found
            }
            _ => self == found,
        }
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { routing_key, properties, body } = self;
        let start = body[..body.len().min(24)].escape_ascii();
        write!(formatter, "{} bytes \"{start}\" with key {routing_key:?} and {properties:?}", body.len())
    }
}

/// `count` persistent messages with random bodies of `size` bytes. Every tenth is identical to the one before it, so
/// that nothing can get by with telling messages apart.
pub fn backlog(routing_key: &str, count: usize, size: usize) -> Vec<Message> {
    let seed = routing_key.bytes().fold(count as u64, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
    let mut random = SmallRng::seed_from_u64(seed);
    let mut message = Message::new(routing_key, vec![0; size]);
    (0..count)
        .map(|index| {
            if index % 10 != 9 {
                random.fill_bytes(&mut message.body);
                message.properties = message.properties.clone().with_message_id(index.to_string().into());
            }
            message.clone()
        })
        .collect()
}

/// How a queue's content differs from what it should be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Damage {
    /// Missing or altered.
    pub lost: usize,
    /// Repeated, or never published in this form.
    pub duplicated: usize,
    /// Found after a message that was published later.
    pub out_of_order: usize,
}

impl Damage {
    pub fn between(expected: &[Message], found: &[Message]) -> Self {
        let mut waiting: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for (position, message) in expected.iter().enumerate() {
            waiting.entry(&message.body).or_default().push(position);
        }
        let mut damage = Self { lost: expected.len(), ..Self::default() };
        let mut furthest = 0;
        for message in found {
            let positions = waiting.entry(&message.body).or_default();
            match positions.iter().position(|&position| expected[position].is_kept_as(message)) {
                Some(index) => {
                    let position = positions.remove(index);
                    damage.lost -= 1;
                    damage.out_of_order += usize::from(position < furthest);
                    furthest = furthest.max(position);
                }
                None => damage.duplicated += 1,
            }
        }
        damage
    }
}

impl std::ops::Add for Damage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            lost: self.lost + other.lost,
            duplicated: self.duplicated + other.duplicated,
            out_of_order: self.out_of_order + other.out_of_order,
        }
    }
}

/// Fails unless `found` is `expected`, in order, but for TTLs that have grown shorter.
pub fn ensure_same(expected: &[Message], found: &[Message]) -> Result<()> {
    let longest = expected.len().max(found.len());
    let is_kept = |index| {
        expected.get(index).zip(found.get(index)).is_some_and(|(sent, found): (&Message, _)| sent.is_kept_as(found))
    };
    let Some(at) = (0..longest).find(|&index| !is_kept(index)) else { return Ok(()) };
    bail!(
        "expected {} messages and found {}: {:?}\nthe first difference is at {at}\nexpected {:?}\n   found {:?}",
        expected.len(),
        found.len(),
        Damage::between(expected, found),
        expected.get(at),
        found.get(at)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn damage_after(change: impl FnOnce(&mut Vec<Message>)) -> (usize, usize, usize) {
        let expected = backlog("orders", 30, 16);
        let mut found = expected.clone();
        change(&mut found);
        let damage = Damage::between(&expected, &found);
        assert_eq!(ensure_same(&expected, &found).is_ok(), damage == Damage::default());
        (damage.lost, damage.duplicated, damage.out_of_order)
    }

    #[test]
    fn each_kind_of_damage_is_counted() {
        assert_eq!(damage_after(|_| {}), (0, 0, 0));
        assert_eq!(damage_after(|found| drop(found.pop())), (1, 0, 0));
        assert_eq!(damage_after(|found| found.insert(4, found[3].clone())), (0, 1, 0));
        assert_eq!(damage_after(|found| found.swap(1, 2)), (0, 0, 1));
        assert_eq!(damage_after(|found| found[5].routing_key.clear()), (1, 1, 0));
        assert_eq!(damage_after(|found| found[5].properties = BasicProperties::default()), (1, 1, 0));
    }

    #[test]
    fn a_ttl_may_only_grow_shorter() {
        let bare = Message::new("orders", "");
        let lasting = |ttl: &str| bare.clone().with(|properties| properties.with_expiration(ttl.into()));
        assert!(lasting("1000").is_kept_as(&lasting("999")));
        assert!(!lasting("999").is_kept_as(&lasting("1000")));
        assert!(!lasting("1000").is_kept_as(&bare) && !bare.is_kept_as(&lasting("1000")));
    }

    #[test]
    fn the_loss_of_one_of_two_identical_messages_is_seen() {
        assert_eq!(damage_after(|found| found.dedup()), (3, 0, 0));
    }
}
