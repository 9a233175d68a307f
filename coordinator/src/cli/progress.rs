//! A run's progress on standard error: bars on a terminal, plain lines elsewhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use quorate_core::model::RunRules;
use quorate_proto::v1::{QueueProgress, QueueStatus};

use super::output::note;
use crate::report::{self, CheckedRun, count, printable, word};

const MAX_QUEUE_BARS: usize = 10;
const LINE_INTERVAL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);

pub struct Progress {
    screen: MultiProgress,
    /// Also measures the rate and the time left when nothing is drawn.
    total: ProgressBar,
    bars: Vec<ProgressBar>,
    moving: BTreeMap<String, QueueProgress>,
    last_line: Option<(String, Instant)>,
}

impl Progress {
    pub fn new() -> Self {
        let screen = MultiProgress::with_draw_target(ProgressDrawTarget::stderr());
        let total = screen.add(bar("{spinner} {prefix}\n  {bar:30.green} {percent:>3}%  {msg}"));
        Self { screen, total, bars: Vec::new(), moving: BTreeMap::new(), last_line: None }
    }

    pub fn note(&self, line: &str) {
        self.screen.suspend(|| note(line));
    }

    pub fn show(&mut self, run: &CheckedRun, changed: &[QueueProgress]) {
        if run.has_stopped() {
            return;
        }
        let activity = printable(&format!("Run {} of {}: {}", run.id, run.vhost, report::activity(run)));
        self.total.set_prefix(activity.clone());
        let (figures, pace) = self.measure(run);
        if !self.screen.is_hidden() {
            self.total.set_message(format!("{}\n  {figures}", pace.unwrap_or_default()));
            self.total.enable_steady_tick(TICK);
            self.draw_queues(changed);
        } else if self.last_line.as_ref().is_none_or(|(last, at)| *last != activity || at.elapsed() >= LINE_INTERVAL) {
            note(&[Some(activity.clone()), Some(figures), pace].into_iter().flatten().collect::<Vec<_>>().join("; "));
            self.last_line = Some((activity, Instant::now()));
        }
    }

    /// The counts, and the rate with the time left once they are known.
    fn measure(&self, run: &CheckedRun) -> (String, Option<String>) {
        let counts = run.counts;
        let settled = counts.completed_queues + counts.skipped_queues + counts.failed_queues;
        let (done, all, unit) = match counts.messages {
            0 => (settled.into(), counts.queues.into(), "queues"),
            messages => (copied(counts.drained_messages, counts.confirmed_messages), messages, "messages"),
        };
        let starting = self.total.position() == 0;
        self.total.set_length(all.max(1));
        self.total.set_position(done);
        // Neither the wait before the first copy nor work done before we attached tells the rate.
        if starting {
            self.total.reset_eta();
        }
        let mut figures = format!("{}/{} queues", count(counts.completed_queues), count(counts.queues));
        if counts.messages > 0 {
            figures += &format!(", {}/{} messages", count(done), count(all));
        }
        if run.fenced {
            figures += &format!(", outage {:.1} s", report::seconds(run.outage));
        }
        let rate = Some(self.total.per_sec() as u64).filter(|&rate| rate > 0 && !starting);
        (figures, rate.map(|rate| format!("{} {unit}/s, ETA {:#}", count(rate), HumanDuration(self.total.eta()))))
    }

    fn draw_queues(&mut self, changed: &[QueueProgress]) {
        for queue in changed {
            match queue.status() {
                QueueStatus::InProgress => self.moving.insert(queue.name.clone(), queue.clone()),
                _ => self.moving.remove(&queue.name),
            };
        }
        let new_bar = || self.screen.add(bar("  {bar:30.cyan} {percent:>3}%  {prefix:8} {wide_msg}"));
        self.bars.resize_with(self.moving.len().min(MAX_QUEUE_BARS), new_bar);
        for (bar, queue) in self.bars.iter().zip(self.moving.values()) {
            bar.set_length(queue.messages.max(1));
            bar.set_position(copied(queue.drained_messages, queue.confirmed_messages));
            bar.set_prefix(word(queue.step().as_str_name(), "STEP_"));
            bar.set_message(printable(&queue.name));
        }
    }
}

/// Draining a message is half of its move, and refilling the other half.
fn copied(drained: u64, confirmed: u64) -> u64 {
    drained.midpoint(confirmed)
}

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    ProgressBar::hidden().with_style(style).with_finish(ProgressFinish::AndClear)
}
