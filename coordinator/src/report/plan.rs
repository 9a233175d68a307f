//! A plan as text: checks, queues, findings and the verdict.

use std::collections::BTreeMap;

use quorate_proto::v1::{CheckStatus, Finding, Plan, PlannedQueue, Sample, Severity, Verdict};

use super::page::{MAX_ROWS, Page};
use super::words::{count, counted, duration, known, size, word};

pub fn plan(plan: &Plan) -> String {
    let mut page = Page::default();
    page.line(format!("Virtual host {}", if plan.vhost.is_empty() { "of the file" } else { &plan.vhost }));
    checks(&mut page, plan);
    queues(&mut page, plan);
    if !plan.disks.is_empty() {
        page.heading("Disk");
        let rows = plan
            .disks
            .iter()
            .map(|disk| [disk.node.clone(), size(disk.needed_bytes), size(disk.available_bytes), disk.path.clone()]);
        page.table(["NODE", "NEEDS AT MOST", "HAS", "PATH"], rows, usize::MAX);
    }
    if !plan.limits.is_empty() {
        page.heading("What every run changes");
        plan.limits.iter().for_each(|limit| page.field("  - ", limit));
    }
    findings(&mut page, "Findings", &plan.findings);
    if !plan.companion_policies.is_empty() {
        page.heading("Companion policies that keep today's behaviour (--write-policies FILE saves them for import)");
        page.field("", &plan.companion_policies);
    }
    findings(&mut page, "Still to do before RabbitMQ 4", &plan.before_upgrade);
    page.heading(verdict(plan));
    page.0
}

fn checks(page: &mut Page, plan: &Plan) {
    page.heading("System checks");
    let mut unchecked = BTreeMap::<_, Vec<_>>::new();
    for check in &plan.checks {
        match check.status() {
            CheckStatus::Passed => page.line(format!("  passed  {:<25} {}", check.name, check.message)),
            CheckStatus::Failed => page.line(format!("  FAILED  {:<25} See the findings below.", check.name)),
            _ => unchecked.entry(&check.message).or_default().push(check.name.as_str()),
        }
    }
    for (cause, names) in unchecked {
        page.line(format!("  Not checked. {cause}"));
        names.chunks(5).for_each(|names| page.line(format!("    {}", names.join(", "))));
    }
}

fn queues(page: &mut Page, plan: &Plan) {
    let Some(totals) = plan.totals else { return };
    page.heading(format!(
        "Queues: {} in all, {} compatible, {} unsuitable, {} ineligible",
        count(totals.queues),
        count(totals.compatible),
        count(totals.unsuitable),
        count(totals.ineligible)
    ));
    let (moving, mut staying): (Vec<_>, Vec<_>) =
        plan.queues.iter().partition(|queue| queue.verdict() == Verdict::Migrate || queue.rebuilt);
    if !moving.is_empty() {
        let row = |queue: &PlannedQueue| {
            let becomes = if queue.rebuilt { "the same, refilled" } else { "quorum" };
            let (messages, bytes) = (known(queue.messages, count), known(queue.bytes, size));
            [queue.name.clone(), messages, bytes, becomes.to_owned(), queue.node.clone()]
        };
        page.table(
            ["IN ORDER OF WORK", "MESSAGES", "SIZE", "BECOMES", "LEADER"],
            moving.into_iter().map(row),
            MAX_ROWS,
        );
    }
    if !staying.is_empty() {
        staying.sort_by_key(|queue| queue.verdict);
        let row = |queue: &PlannedQueue| {
            // The findings below explain an unsuitable queue's codes.
            let unsuitable = queue.verdict() == Verdict::Unsuitable;
            let reasons = queue.reasons.iter().map(|reason| if unsuitable { &*reason.code } else { &*reason.text });
            let reasons: Vec<_> = reasons.collect();
            [queue.name.clone(), word(queue.verdict().as_str_name(), "VERDICT_").replace('_', " "), reasons.join("; ")]
        };
        page.line("");
        page.table(["NOT MIGRATING", "VERDICT", "REASON"], staying.into_iter().map(row), MAX_ROWS);
    }
}

pub(super) fn findings(page: &mut Page, title: &str, findings: &[Finding]) {
    for (index, finding) in findings.iter().enumerate() {
        page.line("");
        if index == 0 {
            page.line(title);
        }
        let severity = finding.severity().as_str_name().trim_start_matches("SEVERITY_");
        page.line(format!("  {severity} {}: {}", finding.code, finding.summary));
        finding.samples.iter().for_each(|one| sample(page, one));
        if let more @ 1.. = (finding.count as usize).saturating_sub(finding.samples.len())
            && !finding.samples.is_empty()
        {
            page.line(format!("    and {} more", count(more as u64)));
        }
        page.field("    Remedy: ", &finding.remedy);
        if finding.acceptable && finding.severity() == Severity::Blocker && !finding.remedy.contains("--accept") {
            page.line(format!("    To go ahead anyway: --accept {}", finding.code));
        }
    }
}

fn sample(page: &mut Page, sample: &Sample) {
    let part = |before: &str, text: &str, after: &str| match text {
        "" => String::new(),
        text => format!("{before}{text}{after}"),
    };
    let (measured, limit) = (part(": ", &sample.measured, ""), part(" (limit: ", &sample.limit, ")"));
    page.line(format!("    {} {}{measured}{limit}", sample.kind, sample.name));
    for change in &sample.changes {
        let [before, after] =
            [&change.before, &change.after].map(|side| if side.is_empty() { "not set" } else { side });
        page.line(format!("      {}: {before} -> {after}", change.key));
    }
}

fn verdict(plan: &Plan) -> String {
    if !plan.ready {
        let blockers = plan.findings.iter().filter(|finding| finding.severity() == Severity::Blocker).count();
        return format!("Blocked by {}. Nothing was changed.", counted(blockers as u64, "finding"));
    }
    let Some(totals) = plan.totals else { return "Ready, with unknown totals.".to_owned() };
    if totals.migrating == 0 {
        let awaits_queues = plan.findings.iter().any(|finding| finding.code == "policy-without-queues");
        return match awaits_queues {
            true => "No queue to migrate yet, but a mirroring policy waits for some: see its finding.".to_owned(),
            false => "Nothing to migrate.".to_owned(),
        };
    }
    let mut text = format!("Ready to migrate {}", counted(totals.migrating, "queue"));
    if totals.rebuilt > 0 {
        text += &format!(" and rebuild {}", counted(totals.rebuilt, "queue"));
    }
    if let (Some(messages), Some(bytes)) = (totals.messages, totals.bytes) {
        text += &format!(" with {} ({})", counted(messages, "message"), size(bytes));
    }
    format!("{text}. Estimated outage: {}.", known(plan.estimated_outage, duration))
}
