//! Plans, runs and nodes as text for people.

mod checked;
mod nodes;
mod page;
mod plan;
mod run;
mod words;

pub use checked::CheckedRun;
pub use nodes::nodes;
pub use page::printable;
pub use plan::plan;
pub use run::{activity, run, run_with_every_queue, runs};
pub use words::{count, seconds, time, word};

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
