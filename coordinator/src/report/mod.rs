//! Plans, runs and nodes as text for people.

mod nodes;
mod plan;
mod run;

use std::time::{Duration, UNIX_EPOCH};

pub use nodes::nodes;
use pbjson_types::Timestamp;
pub use plan::plan;
pub use run::{activity, run, run_with_every_queue, runs};
use tabled::{builder::Builder, settings::Style};

/// Tables and lists stop here; JSON has everything.
const MAX_ROWS: usize = 20;

/// Makes characters that would steer a terminal, or reorder a line, visible. The result is still valid inside JSON.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Collects lines. Everything that it takes is made printable.
#[derive(Default)]
struct Page(String);

impl Page {
    fn line(&mut self, text: impl AsRef<str>) {
        self.0.push_str(printable(text.as_ref()).trim_end());
        self.0.push('\n');
    }

    fn heading(&mut self, text: impl AsRef<str>) {
        self.line("");
        self.line(text);
    }

    /// Text that may span lines, behind a label. Nothing for empty text.
    fn field(&mut self, label: &str, text: &str) {
        for (index, line) in text.lines().enumerate() {
            self.line(format!("{:width$}{line}", if index == 0 { label } else { "" }, width = label.len()));
        }
    }

    fn table<const N: usize>(&mut self, header: [&str; N], rows: impl Iterator<Item = [String; N]>, limit: usize) {
        let mut rows = rows.fuse();
        let mut table = Builder::default();
        table.push_record(header);
        rows.by_ref().take(limit).for_each(|row| table.push_record(row.map(|cell| printable(&cell))));
        table.build().with(Style::blank()).to_string().lines().for_each(|line| self.line(format!(" {line}")));
        match rows.count() {
            0 => {}
            more => self.line(format!("  and {} more; --json lists all", count(more as u64))),
        }
    }
}

/// A generated enum's value as users see it: `RUN_STATUS_IN_PROGRESS` is `in_progress`.
pub fn word(value_name: &str, enum_prefix: &str) -> String {
    value_name.trim_start_matches(enum_prefix).to_lowercase()
}

pub fn count(number: impl Into<u64>) -> String {
    indicatif::HumanCount(number.into()).to_string()
}

fn counted(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

fn known<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| "unknown".to_owned(), show)
}

pub fn seconds(duration: pbjson_types::Duration) -> f64 {
    duration.seconds as f64 + f64::from(duration.nanos) / 1e9
}

fn duration(duration: pbjson_types::Duration) -> String {
    match seconds(duration) {
        short if short < 120.0 => format!("{short:.1} s"),
        long => humantime::format_duration(Duration::from_secs(long as u64)).to_string(),
    }
}

/// `YYYY-MM-DD HH:MM:SS` in UTC.
pub fn time(at: Timestamp) -> String {
    const END_OF_YEAR_9999: i64 = 253_402_300_799;
    let at = UNIX_EPOCH + Duration::from_secs(at.seconds.clamp(0, END_OF_YEAR_9999).unsigned_abs());
    humantime::format_rfc3339_seconds(at).to_string().replace('T', " ").replace('Z', "")
}

#[cfg(test)]
mod tests {
    use quorate_proto::v1::{Finding, Plan, PlannedQueue, Sample, SettingChange, Severity, Verdict};

    use super::*;

    #[test]
    fn names_cannot_steer_the_terminal() {
        let name = "a\u{1b}[2J\nb\u{202e}".to_owned();
        let change = SettingChange { key: "dead-letter-exchange".into(), before: name.clone(), after: String::new() };
        let text = plan(&Plan {
            vhost: name.clone(),
            totals: Some(Default::default()),
            findings: vec![Finding {
                severity: Severity::Blocker.into(),
                remedy: name.clone(),
                samples: vec![Sample { name: name.clone(), changes: vec![change], ..Default::default() }],
                ..Default::default()
            }],
            queues: vec![PlannedQueue { name, verdict: Verdict::Migrate.into(), ..Default::default() }],
            ..Default::default()
        });
        assert!(!text.contains(['\u{1b}', '\u{202e}']), "{text}");
        assert!(text.contains(r"dead-letter-exchange: a\u001b[2J\u000ab\u202e -> not set"), "{text}");
    }

    #[test]
    fn long_tables_say_what_they_leave_out() {
        let queue = PlannedQueue { name: "q".into(), verdict: Verdict::Migrate.into(), ..Default::default() };
        let text = plan(&Plan { queues: vec![queue; 3000], totals: Some(Default::default()), ..Default::default() });
        assert!(text.contains("and 2,980 more") && text.contains("unknown"), "{text}");
    }
}
