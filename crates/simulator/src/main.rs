//! Runs many seeds, or replays one.

use std::process::ExitCode;
use std::time::Instant;

use quorate_simulator::campaign::Campaign;
use quorate_simulator::trial;

const USAGE: &str = "usage: simulate SEEDS [FIRST_SEED] | simulate --trace SEED";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let numbers: Vec<Option<u64>> = arguments.iter().map(|argument| argument.parse().ok()).collect();
    let passed = match numbers[..] {
        [None, Some(seed)] if arguments[0] == "--trace" => replay(seed),
        [Some(seeds)] => campaign(0, seeds),
        [Some(seeds), Some(first)] => campaign(first, seeds),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> bool {
    let trial = trial::run(seed, true);
    println!("{}", trial.trace.join("\n"));
    trial.verdict.is_ok()
}

fn campaign(first: u64, seeds: u64) -> bool {
    let began = Instant::now();
    let campaign = Campaign::run(first..first.saturating_add(seeds));
    println!("{campaign}, in {:.1?}", began.elapsed());
    let gaps = campaign.gaps();
    if !gaps.is_empty() {
        println!("These never happened, so run more seeds: {}", gaps.join(", "));
    }
    campaign.failures.is_empty() && gaps.is_empty()
}
