//! The benchmark's table.

use clap::ValueEnum;
use tabled::builder::Builder;
use tabled::settings::Style;

use crate::{Contender, Measurement, Workload, name};

const HEADINGS: [&str; 10] = [
    "Workload",
    "Contender",
    "Seconds",
    "Range",
    "Speed vs shovels",
    "Outage",
    "Agent MiB",
    "Coordinator MiB",
    "Agents' CPU",
    "Coordinator's CPU",
];

pub fn table(measurements: &[Measurement]) -> String {
    let mut table = Builder::from_iter([HEADINGS]);
    for &workload in Workload::value_variants() {
        let rounds_of = |contender| {
            measurements.iter().filter(move |round| (round.workload, round.contender) == (workload, contender))
        };
        let seconds_of = |contender| rounds_of(contender).map(|round| round.took.as_secs_f64());
        for &contender in Contender::value_variants() {
            let Some(seconds) = median(seconds_of(contender)) else { continue };
            let [fastest, slowest] = [f64::min, f64::max].map(|pick| seconds_of(contender).fold(seconds, pick));
            let quorate = || rounds_of(contender).filter_map(|round| round.quorate);
            table.push_record([
                name(workload),
                name(contender),
                format!("{seconds:.2}"),
                format!("{fastest:.2}-{slowest:.2}"),
                cell(median(seconds_of(Contender::Shovels)).map(|shovels| shovels / seconds), 2, "x"),
                cell(median(quorate().map(|(outage, _)| outage.as_secs_f64())), 2, ""),
                cell(quorate().filter_map(|(_, usage)| usage.agent_memory).reduce(f64::max), 0, ""),
                cell(quorate().filter_map(|(_, usage)| usage.coordinator_memory).reduce(f64::max), 0, ""),
                cell(median(quorate().map(|(_, usage)| usage.agents_share)), 1, "%"),
                cell(median(quorate().map(|(_, usage)| usage.coordinator_share)), 1, "%"),
            ]);
        }
    }
    table.build().with(Style::markdown()).to_string()
}

fn cell(value: Option<f64>, decimals: usize, unit: &str) -> String {
    value.map(|value| format!("{value:.decimals$}{unit}")).unwrap_or_default()
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}
