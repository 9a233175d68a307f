//! How much of an interrupted drain really left its source.
//!
//! Identical messages are legal, so content cannot tell. Whatever was not acknowledged is back in the source, or has
//! expired from it, and its staged copy must not count.

use quorate_proto::v1::{Chunk, Manifest};

use crate::model::Backlog;
use crate::observation::Ledger;

/// What is known of the source now.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    /// None when the queue that was drained has been deleted.
    pub depth: Option<u64>,
    pub ledger: Option<Ledger>,
    /// Whether messages may have arrived, or been taken by a client.
    pub disturbed: bool,
    /// Whether its messages expire by a TTL of the queue's.
    pub message_ttl: bool,
}

/// The stage that ends in `last`, cut to the messages that the source no longer has.
pub fn settle(last: &Chunk, source: Source) -> Manifest {
    let mut manifest = Manifest { held: 0, ..last.manifest.clone().unwrap_or_default() };
    let expiring = manifest.expiring || source.message_ttl;
    let total = manifest.messages();
    let Some(segment) = manifest.segments.last_mut() else { return manifest };
    let announced = last.acknowledging.min(segment.messages);
    // A message that went back to the source is there now, unless it has been dead-lettered since.
    let returned = |kept: u64, depth: u64| if expiring { kept } else { kept.min(depth) };

    let (kept, doubt) = match (source.depth, source.ledger) {
        (None, _) => (segment.messages, 0),
        (Some(0), _) if !expiring && !source.disturbed => (segment.messages, 0),
        (_, Some(Ledger { position, exact: true })) => (position.min(announced), 0),
        // Arrivals make the depth useless. Keeping too much may repeat messages, but cannot lose one.
        (Some(depth), _) if source.disturbed => (announced, returned(announced, depth)),
        // A promoted mirror may lack acknowledgements that were sent, so the depth decides.
        (Some(depth), _) => {
            let kept = last.source_depth.saturating_sub(depth).min(announced);
            (kept, if expiring { kept } else { 0 })
        }
    };
    if kept < segment.messages {
        let share = (total - (segment.messages - kept)) as f64 / total as f64;
        manifest.bytes = (manifest.bytes as f64 * share) as u64;
    }
    // The last chunk may hold the start of a further message, so its checksum is not that of the messages that count.
    (segment.messages, segment.checksum) = (kept, None);
    manifest.possibly_repeated += doubt;
    manifest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use quorate_proto::v1::Segment;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// A source of `depth` messages, of which the broker applied `applied` acknowledgements, and then some expired
        /// or arrived.
        #[test]
        fn nothing_acknowledged_is_dropped_and_any_excess_is_reported(
            mut marks in any::<[u8; 4]>(), expired in 0..5u64, arrived in 0..5u64, has_ledger: bool,
        ) {
            marks.sort_unstable();
            let [applied, announced, staged, depth] = marks.map(u64::from);
            let expired = expired.min(depth - applied);
            let segments = vec![Segment { messages: staged, ..Segment::default() }];
            let manifest = Some(Manifest { segments, expiring: expired > 0, ..Manifest::default() });
            let last = Chunk { manifest, source_depth: depth, acknowledging: announced, ..Chunk::default() };
            let source = Source {
                depth: Some(depth - applied - expired + arrived),
                ledger: has_ledger.then_some(Ledger { position: applied, exact: true }),
                disturbed: arrived > 0,
                message_ttl: false,
            };

            let settled = settle(&last, source);

            prop_assert!(settled.messages() >= applied);
            if has_ledger || expired + arrived == 0 {
                prop_assert_eq!((settled.messages(), settled.possibly_repeated), (applied, 0));
            } else {
                prop_assert!(settled.messages() - applied <= settled.possibly_repeated);
            }
        }
    }
}
