// A check's result.

import { badge, button, clock, count, download, element, figure, pagedTable, size, table, words } from "./dom.js";

/** @param {Plan} plan @param {(() => unknown) | undefined} start Absent for a visitor who may only read. */
export function planView(plan, start) {
  const { totals } = plan;
  const startable = plan.ready && Boolean(totals?.migrating) && start;
  return element(
    "article",
    "plan",
    element(
      "div",
      "row",
      element("h3", "", plan.vhost),
      badge(plan.ready ? "ready" : "blocked"),
      startable && button("Migrate…", "primary end migrate", startable),
    ),
    totals &&
      element(
        "div",
        "figures",
        figure("Queues to migrate", `${count(totals.migrating)} of ${count(totals.queues)}`),
        figure("Unsuitable", count(totals.unsuitable)),
        figure("Messages", count(totals.messages)),
        figure("Estimated outage", clock(plan.estimated_outage)),
      ),
    ...plan.findings.map(findingView),
    plan.companion_policies !== "" && policiesView(plan.companion_policies),
    folded("System checks", () =>
      table(
        ["Check", "Outcome", "Detail"],
        plan.checks.map((check) => [words(check.name), badge(check.status), check.message]),
      ),
    ),
    folded("Queues", () => queuesView(plan.queues)),
    folded("What every run changes", () => element("ul", "", ...plan.limits.map((limit) => element("li", "", limit)))),
    plan.before_upgrade.length > 0 &&
      folded("Still to do before RabbitMQ 4", () => element("div", "", ...plan.before_upgrade.map(findingView))),
  );
}

/** @param {Finding} finding */
export function findingView(finding) {
  const more = finding.count - finding.samples.length;
  return element(
    "div",
    "finding",
    element("div", "row", badge(finding.severity), element("code", "", finding.code), finding.summary),
    ...finding.samples.map(sampleView),
    more > 0 && finding.samples.length > 0 && element("p", "quiet", `and ${count(more)} more`),
    element("pre", "", finding.remedy),
  );
}

/** @param {Sample} sample */
function sampleView({ kind, name, measured, limit, changes }) {
  const differences = changes.map(({ key, before, after }) => [key, before || "not set", after || "not set"]);
  return element(
    "div",
    "",
    element("p", "", `${kind} `, element("b", "", name), measured && `: ${measured}`, limit && ` (limit: ${limit})`),
    changes.length > 0 && table(["Setting", "Now", "As a quorum queue"], differences),
  );
}

/** @param {string} definitions */
function policiesView(definitions) {
  const save = () => download("companion-policies.json", new Blob([definitions]));
  return element(
    "div",
    "finding",
    element("div", "row", "Companion policies that keep today's behaviour", button("Download", "end", save)),
    element("pre", "", definitions),
  );
}

/** @param {PlannedQueue[]} queues */
function queuesView(queues) {
  const list = pagedTable(
    ["Queue", "Verdict", "Messages", "Size", "Leader, or reason"],
    (/** @type {PlannedQueue & { rebuilt?: boolean }} */ queue) => queue.name,
    ({ name, verdict, messages, bytes, reasons, node, rebuilt }) => [
      name,
      badge(rebuilt ? "rebuilt" : verdict),
      count(messages),
      size(bytes),
      reasons.map((reason) => reason.text).join(" ") || node,
    ],
  );
  list.show(queues);
  return list.view;
}

/** Drawn when first opened. @param {string} title @param {() => Node} content */
function folded(title, content) {
  const details = element("details", "", element("summary", "", title));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return details;
}
