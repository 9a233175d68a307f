//! A few seeds. `.ci/run` goes through many more, with an optimised build.

use quorate_simulator::campaign::Campaign;
use quorate_simulator::trial;

#[test]
fn the_first_seeds_keep_the_guarantees() {
    let campaign = Campaign::run(0..200);
    assert!(campaign.failures.is_empty(), "{campaign}");
    assert_eq!(campaign.gaps(), [""; 0], "{campaign}");
}

#[test]
fn a_seed_replays_identically() {
    for seed in 0..12 {
        let (first, second, untraced) = (trial::run(seed, true), trial::run(seed, true), trial::run(seed, false));
        assert!(first.trace.len() > 50, "seed {seed} did next to nothing");
        assert_eq!(first.trace, second.trace, "seed {seed}");
        assert_eq!(first.tally, untraced.tally, "tracing changes seed {seed}");
    }
}
