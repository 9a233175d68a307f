//! Collects what the checks observe, and groups it into one finding for each cause.

use std::collections::{BTreeMap, HashMap, HashSet};

use quorate_proto::v1::{Finding, Inventory, Options, Reason, Sample, SettingChange, Severity};

use super::causes::{self, Cause, Effect};
use super::options::Thresholds;

const MAX_SAMPLES: usize = 5;

/// One cause, seen on one thing.
#[derive(Clone)]
pub struct Observation {
    pub cause: &'static Cause,
    pub sample: Sample,
}

impl Cause {
    pub fn is_accepted(&self, options: &Options) -> bool {
        let is_named = options.accept.iter().any(|code| code == self.code);
        self.is_acceptable() && (is_named || (options.tolerance.is_some() && self.code == causes::MESSAGE_TTL.code))
    }

    pub fn on(&'static self, kind: &str, name: &str) -> Observation {
        Observation { cause: self, sample: Sample { kind: kind.into(), name: name.into(), ..Sample::default() } }
    }
}

impl Observation {
    pub fn measured(mut self, measured: impl ToString) -> Self {
        self.sample.measured = measured.to_string();
        self
    }

    pub fn limit(mut self, limit: impl ToString) -> Self {
        self.sample.limit = limit.to_string();
        self
    }

    pub fn changes(mut self, changes: Vec<SettingChange>) -> Self {
        self.sample.changes = changes;
        self
    }
}

pub struct Findings<'a> {
    inventory: &'a Inventory,
    options: &'a Options,
    thresholds: &'a Thresholds,
    general: Vec<Observation>,
    /// By queue index. These count only if the run takes the queue.
    by_queue: BTreeMap<usize, Vec<Observation>>,
    /// By code: the commands that follow a cause's remedy.
    commands: HashMap<&'static str, Vec<String>>,
}

impl<'a> Findings<'a> {
    pub fn new(inventory: &'a Inventory, options: &'a Options, thresholds: &'a Thresholds) -> Self {
        Self {
            inventory,
            options,
            thresholds,
            general: Vec::new(),
            by_queue: BTreeMap::new(),
            commands: HashMap::new(),
        }
    }

    /// Adds commands to a cause's remedy, one a line.
    pub fn prescribe(&mut self, cause: &Cause, commands: impl IntoIterator<Item = String>) {
        self.commands.entry(cause.code).or_default().extend(commands);
    }

    pub fn add(&mut self, observation: Observation) {
        self.general.push(observation);
    }

    pub fn add_for(&mut self, queue: usize, observation: Observation) {
        self.by_queue.entry(queue).or_default().push(observation);
    }

    /// Drops what does not stand in the way of these queues.
    pub fn forget_remarks(&mut self, of: impl Fn(usize) -> bool) {
        for (_, seen) in self.by_queue.iter_mut().filter(|(queue, _)| of(**queue)) {
            seen.retain(|seen| !matches!(seen.cause.effect, Effect::Warns | Effect::Informs));
        }
    }

    pub fn has(&self, queue: usize, cause: &Cause) -> bool {
        self.of(queue).any(|seen| seen.cause.code == cause.code)
    }

    pub fn is_unsuitable(&self, queue: usize) -> bool {
        self.obstacles(queue).next().is_some()
    }

    /// Why the queue is unsuitable: one reason for each cause.
    pub fn reasons(&self, queue: usize) -> Vec<Reason> {
        let mut causes: Vec<_> = self.obstacles(queue).collect();
        causes.dedup_by_key(|cause| cause.code);
        causes.iter().map(|cause| Reason { code: cause.code.into(), text: cause.summary.into() }).collect()
    }

    /// One finding for each cause, gravest first, leaving out the queues that were not `chosen`.
    pub fn grouped(&self, chosen: impl Fn(usize) -> bool) -> Vec<Finding> {
        let of_queues = self.by_queue.iter().filter(|(queue, _)| chosen(**queue)).flat_map(|(_, seen)| seen);
        let mut samples: HashMap<&str, Vec<&Sample>> = HashMap::new();
        let mut counted = HashSet::new();
        for Observation { cause, sample } in self.general.iter().chain(of_queues) {
            if counted.insert((cause.code, &sample.kind, &sample.name)) {
                samples.entry(cause.code).or_default().push(sample);
            }
        }
        let mut findings: Vec<_> =
            causes::ALL.iter().filter_map(|cause| self.finding(cause, samples.get(cause.code)?)).collect();
        findings.sort_by_key(|finding| finding.severity);
        findings
    }

    fn of(&self, queue: usize) -> impl Iterator<Item = &Observation> {
        self.by_queue.get(&queue).into_iter().flatten()
    }

    fn obstacles(&self, queue: usize) -> impl Iterator<Item = &'static Cause> {
        let stands = |cause: &&Cause| matches!(self.severity(cause), Severity::Blocker | Severity::Skipped);
        self.of(queue).map(|seen| seen.cause).filter(stands)
    }

    fn severity(&self, cause: &Cause) -> Severity {
        match cause.effect {
            Effect::Warns => Severity::Warning,
            Effect::Informs => Severity::Info,
            Effect::StopsIfLimited if self.thresholds.max_leader_skew.is_none() => Severity::Warning,
            _ if cause.is_accepted(self.options) => Severity::Accepted,
            Effect::Unsuitable | Effect::UnsuitableUnlessAccepted if self.options.skip_unsuitable => Severity::Skipped,
            _ => Severity::Blocker,
        }
    }

    fn finding(&self, cause: &Cause, samples: &[&Sample]) -> Option<Finding> {
        Some(Finding {
            code: cause.code.into(),
            severity: self.severity(cause).into(),
            summary: cause.summary.into(),
            count: samples.len() as u32,
            remedy: self.remedy(cause, &samples.first()?.name),
            samples: samples.iter().copied().take(MAX_SAMPLES).cloned().collect(),
            acceptable: cause.is_acceptable(),
        })
    }

    /// Fills the placeholders in one pass, so that a name that looks like one stays as it is.
    fn remedy(&self, cause: &Cause, name: &str) -> String {
        let login = self.inventory.login.as_ref();
        let placeholders = [
            ("{vhost}", shell_name(self.inventory.vhost.as_ref().map(|vhost| vhost.name.as_str()), "VHOST")),
            ("{login}", shell_name(login.map(|login| login.name.as_str()), "QUORATE_USERNAME")),
            // Setting a user's tags replaces those that it has.
            ("{tags}", login.iter().flat_map(|login| &login.tags).map(|tag| shell_word(tag) + " ").collect()),
            ("{name}", shell_word(name)),
        ];
        let fill = |part: &str| {
            let filled = placeholders.iter().find_map(|(key, value)| Some([part.strip_suffix(key)?, value].concat()));
            filled.unwrap_or_else(|| part.to_owned())
        };
        let commands = self.commands.get(cause.code).into_iter().flatten().map(|command| format!("\n{command}"));
        cause.remedy.split_inclusive('}').map(fill).chain(commands).collect()
    }
}

/// A name that is unknown, as a definitions file can leave it, is left to a variable, which has to be set.
pub fn shell_name(name: Option<&str>, variable: &str) -> String {
    name.filter(|name| !name.is_empty()).map_or_else(|| format!(r#""${{{variable}:?}}""#), shell_word)
}

pub fn shell_word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "@/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A number of bytes, as a finding shows it.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}
