//! The planner's rules, on made-up inventories. The end-to-end tests hold them against a real broker.

mod abilities;
mod agentless;
mod cluster;
mod copying;
mod fixture;
mod groups;
mod manual;
mod matching;
mod policies;
mod queues;
mod remedies;
mod work;

/// The same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases: 300, rng_seed, failure_persistence: None, ..Default::default() }
}
