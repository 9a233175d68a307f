//! The benchmark's table.

use clap::ValueEnum;
use tabled::builder::Builder;
use tabled::settings::Style;

use crate::workloads::Case;
use crate::{Contender, Measurement, name};

const HEADINGS: [&str; 14] = [
    "Workload",
    "Contender",
    "Seconds",
    "Range",
    "Speed vs shovels",
    "Time vs floor",
    "Outage",
    "Estimate",
    "Alarms",
    "Agent MiB",
    "Coordinator MiB",
    "Command MiB",
    "Agents' CPU",
    "Coordinator's CPU",
];

pub fn table(cases: &[Case], measurements: &[Measurement]) -> String {
    let mut table = Builder::from_iter([HEADINGS]);
    for &case in cases {
        let rounds_of =
            |contender| measurements.iter().filter(move |round| (round.case, round.contender) == (case, contender));
        let seconds_of = |contender| rounds_of(contender).map(|round| round.took.as_secs_f64());
        for &contender in Contender::value_variants() {
            let Some(seconds) = median(seconds_of(contender)) else { continue };
            let [fastest, slowest] = [f64::min, f64::max].map(|pick| seconds_of(contender).fold(seconds, pick));
            let quorate = || rounds_of(contender).filter_map(|round| round.quorate);
            table.push_record([
                case.name(),
                name(contender),
                format!("{seconds:.2}"),
                format!("{fastest:.2}-{slowest:.2}"),
                cell(median(seconds_of(Contender::Shovels)).map(|shovels| shovels / seconds), 2, "x"),
                cell(median(seconds_of(Contender::Floor)).map(|floor| seconds / floor), 2, "x"),
                cell(median(quorate().map(|run| run.outage.as_secs_f64())), 2, ""),
                cell(median(quorate().map(|run| run.estimate.as_secs_f64())), 1, ""),
                rounds_of(contender).map(|round| round.alarms).sum::<usize>().to_string(),
                cell(quorate().filter_map(|run| run.usage.agent_memory).reduce(f64::max), 0, ""),
                cell(quorate().filter_map(|run| run.usage.coordinator_memory).reduce(f64::max), 0, ""),
                cell(rounds_of(contender).filter_map(|round| round.command_memory).reduce(f64::max), 0, ""),
                cell(median(quorate().map(|run| run.usage.agents_share)), 1, "%"),
                cell(median(quorate().map(|run| run.usage.coordinator_share)), 1, "%"),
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
